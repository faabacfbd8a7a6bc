"""Time cells plainly, under `%%uop` and as adapted for its peers, each in a process of its own. Check each result."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks.bandwidth import bandwidths
from benchmarks.contenders import PEERS
from benchmarks.plot import plot
from benchmarks.report import report, warm_text
from benchmarks.suites import GROUPS, PROGRAMS
from nbtensor.backends.cpu.limits import thread_limit

ROOT = Path(__file__).parent.parent
CONTENDERS = ("numpy", "cpu", "numba", "numba-parallel", "jax")
USUAL_GROUPS = ("workloads", "scalar", "slices", "pipelines")
CACHES = ("NBTENSOR_CACHE_DIR", "POCL_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # some hosts set these, which slows NumPy's matrix products


def main():
    options = _parser().parse_args()
    contenders = [each for each in options.contenders if each not in PEERS or not options.no_peers]
    groups = {word: _chosen(word) for word in options.programs or USUAL_GROUPS}
    if missing := [each for each in contenders if each in PEERS and not find_spec(each.partition("-")[0])]:
        sys.exit(f"{missing[0]} is not installed. Run `pip install -e '.[bench]'`, or pass --no-peers.")
    figures = {}
    for name in dict.fromkeys(name for names in groups.values() for name in names):
        row = {each: _measured(each, name, options) for each in contenders}
        figures[name] = row = {each: figure for each, figure in row.items() if figure}
        print(f"{name}: " + ", ".join(f"{each} {warm_text(row[each])}" for each in row), file=sys.stderr)
    rates = bandwidths(thread_limit()) if any(PROGRAMS[name].function for name in figures) else {}
    for word, names in groups.items():
        print(f"## {word}\n\n{report({name: figures[name] for name in names}, rates)}")
    if options.plot:
        plot(figures, options.plot)
    if options.json:
        options.json.write_text(json.dumps({"figures": figures, "bandwidths": rates}))
    sys.exit(any("failure" in row[each] for row in figures.values() for each in row if each not in PEERS))


def _chosen(word):
    names = [*GROUPS.get(word, ())] or ([word] if word in PROGRAMS else [name for name in PROGRAMS if word in name])
    return names or sys.exit(f"No name holds {word!r}. Choose from: {' '.join([*GROUPS, *PROGRAMS])}")


def _parser():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    groups = f"{', '.join(GROUPS)} (default: {', '.join(USUAL_GROUPS)})"
    parser.add_argument("programs", nargs="*", help=f"programs, parts of their names, or groups: {groups}")
    parser.add_argument(
        "-c",
        "--contenders",
        type=lambda text: text.split(","),
        default=CONTENDERS,
        help=f"numpy, peers (torch too) and devices, with commas between (default: {','.join(CONTENDERS)})",
    )
    parser.add_argument("--no-peers", action="store_true", help="only the plain cell and nbtensor")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to spend on warm calls (default: 1)")
    parser.add_argument("--timeout", type=float, default=120.0, help="when to give a contender up (default: 120 s)")
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    parser.add_argument("--plot", type=Path, help="also draw the speed-ups in this image file")
    return parser


def _measured(contender, program, options):
    command = [sys.executable, "-m", "benchmarks.measure", contender, program, str(options.seconds)]
    with tempfile.TemporaryDirectory() as cache:
        environment = {name: value for name, value in os.environ.items() if name not in HANDICAPS}
        environment |= dict.fromkeys(CACHES, cache)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE if contender in PEERS else None}
        with subprocess.Popen(command, cwd=ROOT, env=environment, text=True, process_group=0, **pipes) as process:
            try:
                output, _ = process.communicate(timeout=options.timeout)
            except subprocess.TimeoutExpired:
                return {"failure": f"over {options.timeout:.0f} s"}
            finally:
                if process.poll() is None:  # with the compilers that it started, which would slow the next contender
                    os.killpg(process.pid, signal.SIGKILL)
    return {"failure": "fails"} if process.returncode else json.loads(output.splitlines()[-1])


if __name__ == "__main__":
    main()
