"""The `nbtensor` command. Each subcommand is imported when it is asked for, as two of them need the `lab` extra."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

from nbtensor_magics.command.failure import INTERRUPTED, CommandError, report


def main(arguments: Sequence[str] | None = None) -> int:
    """Gives the exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    is_lab = words[:1] == ["lab"]
    ours = list(takewhile(lambda word: not word.startswith("--") or word == "--help", words)) if is_lab else words
    options = parser().parse_args(ours)
    try:
        return _run(options, words[len(ours) :])
    except ModuleNotFoundError as error:
        report(f"{options.command} needs {error.name}, which is not installed. Run: pip install 'nbtensor[lab]'")
    except (CommandError, OSError) as error:
        report(error)
    except KeyboardInterrupt:
        report("interrupted")
        return INTERRUPTED
    return 1


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="nbtensor", description="Run NumPy cells as compiled kernels, and see how.")
    top.add_argument("--version", action="version", version=f"nbtensor {version('nbtensor')}")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, text: str, more: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text, epilog=more, allow_abbrev=False)

    command("devices", "List the devices that --device takes.")

    run = command(
        "run",
        "Run a script as Python would, with its array work and loops compiled where that repays.",
        "Everything after SCRIPT goes to the script.",
    )
    run.add_argument("--report", metavar="FILE", type=_path, help="write a page of where the time went")
    run.add_argument("script", metavar="SCRIPT [ARGS]", nargs=argparse.PARSER)

    lab = command(
        "lab",
        "Copy the tutorials to a folder, and open JupyterLab there.",
        "A file that you changed is never replaced. Options after FOLDER, such as --no-browser, go to JupyterLab.",
    )
    lab.add_argument(
        "folder", metavar="FOLDER", nargs="?", type=_path, default="nbtensor-tutorials", help="default: %(default)s"
    )

    export = command("export", "Run notebooks, and write each as one HTML page that needs no kernel or network.")
    export.add_argument("notebooks", metavar="NOTEBOOK", nargs="+", type=_path, help="a notebook, or a folder of them")
    export.add_argument("-o", "--output", metavar="OUT", required=True, help="a file for one, a folder for several")
    export.add_argument("--to", choices=["html", "ipynb"], default="html", help="default: %(default)s")
    export.add_argument("--no-execute", action="store_true", help="use the outputs that the notebook has stored")
    return top


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _run(options: argparse.Namespace, jupyter_options: list[str]) -> int:
    if options.command == "run":
        from nbtensor_magics.command.script import run_script

        return run_script(options.script[0], options.script[1:], options.report)
    if options.command == "export":
        from nbtensor_magics.command.export import export

        return 0 if export(options.notebooks, options.output, options.to, execute=not options.no_execute) else 1
    if options.command == "lab":
        from nbtensor_magics.command.lab import open_lab

        open_lab(options.folder, jupyter_options)
    else:
        from nbtensor_widgets import picker

        picker.show()
    return 0
