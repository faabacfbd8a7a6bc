"""Run pytest on other Pythons, and with the oldest, the newest and Colab's versions of the libraries.

micromamba fetches each Python from conda-forge. The environments are kept in `.matrix/`.
"""

import argparse
import os
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
COLAB = ["ipython==7.34.0", "ipykernel==6.17.1", "ipywidgets==7.7.1", "llvmlite==0.44.0", "numpy==2.1.*"]
COLAB += ["jupyterlab_widgets<2"]  # a front end for those widgets, which the browser tests need
ENVIRONMENTS = {
    "oldest": ("3.11", [each.replace(">=", "==") for each in PROJECT["dependencies"]]),
    "colab": ("3.12", COLAB),
    "3.12": ("3.12", []),
    "3.13": ("3.13", []),
    "newest": ("3.14", []),
}
CANNOT_RUN = {
    "newest": ["tests/ovl/test_gradients.py::test_tensorflow_runs"],  # TensorFlow fails beside that NumPy
    "colab": [
        "tests/test_jitted.py::test_autoreload",  # that IPython's needs `imp`, which that Python lacks
        "tests/capture/test_table.py::test_the_coverage_page",  # the page lists newer NumPy's functions
        "tests/command/test_page_in_browsers.py::test_the_page_shows",  # JupyterLab never finishes its sample there
    ],
}
FOR_CELLS = ["nbformat", "pandas", "playwright", "pytest", "pytest-xdist", "scipy"]


def main():
    parser = argparse.ArgumentParser("python -m tools.matrix", description=__doc__, epilog="The rest goes to pytest.")
    parser.add_argument("--on", action="append", choices=ENVIRONMENTS, help="may be repeated; by default, all")
    parser.add_argument("--cells", action="store_true", help="install for, and run, only the cell corpus on `cpu`")
    options, rest = parser.parse_known_args()
    wanted = [".", *FOR_CELLS] if options.cells else [".[test]"]
    arguments = ["tests/cells", "-k", "not opencl", *rest] if options.cells else rest
    failed = [name for name in options.on or ENVIRONMENTS if not passes(name, wanted, arguments)]
    sys.exit(f"Failed on: {', '.join(failed)}" if failed else 0)


def passes(name, wanted, arguments):
    (version, pins), prefix = ENVIRONMENTS[name], ROOT / ".matrix" / name
    python = prefix / "bin" / "python"
    print(f"{name}: Python {version}", *pins, flush=True)
    if not python.exists():
        run("micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", f"python={version}")
    run(sys.executable, "-m", "uv", "pip", "install", "-q", "--upgrade", "-p", python, "-e", *wanted, *pins)
    if name == "newest":  # TensorFlow has held it back
        run(sys.executable, "-m", "uv", "pip", "install", "-q", "--upgrade", "-p", python, "numpy")
    arguments = [*arguments, *(f"--deselect={test}" for test in CANNOT_RUN.get(name, ()))]
    environment = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    environment["PYTHONPYCACHEPREFIX"] = str(prefix / "bytecode")  # releases of one Python would share their files
    return subprocess.run([python, "-m", "pytest", "-q", *arguments], cwd=ROOT, env=environment).returncode == 0


def run(*command):
    subprocess.run(command, cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
