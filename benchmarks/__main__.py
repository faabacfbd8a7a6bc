"""Time the workloads in NumPy, in nbtensor and in its peers, each in a process of its own, and check every result."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.bandwidth import bandwidths
from benchmarks.contenders import PEERS
from benchmarks.plot import plot
from benchmarks.report import report, warm_text
from benchmarks.suites import EVERY_WORKLOAD, SUITES
from nbtensor.backends.cpu.pool import thread_limit

ROOT = Path(__file__).parent.parent
PEERS_PYTHON = ROOT / ".venv-peers" / "bin" / "python"
CONTENDERS = ("numpy", "cpu", "opencl", *PEERS, "numpy-cell", "cpu-cell")
CACHES = ("NBTENSOR_CACHE_DIR", "POCL_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # some hosts set these, which slows NumPy's matrix products


def main():
    options = _parser().parse_args()
    names = [name for word in options.workloads or ["main"] for name in SUITES.get(word, [word])]
    if unknown := [name for name in names if name not in EVERY_WORKLOAD]:
        sys.exit(f"There is no workload {unknown[0]!r}. Choose from: {' '.join([*SUITES, *EVERY_WORKLOAD])}")
    if not set(PEERS).isdisjoint(options.contenders):
        install_peers()
    figures = {name: {} for name in names}
    for name, row in figures.items():
        for contender in options.contenders:
            row[contender] = _measured(contender, name, options)
        print(f"{name}: " + ", ".join(f"{each} {warm_text(row[each])}" for each in row), file=sys.stderr)
    rates = bandwidths(thread_limit())
    print(report(figures, rates))
    if options.plot:
        plot(figures, options.plot)
    if options.json:
        options.json.write_text(json.dumps({"figures": figures, "bandwidths": rates}))
    sys.exit(any("failure" in row[each] for row in figures.values() for each in row if each not in PEERS))


def _parser():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"workloads, or whole suites: {', '.join(SUITES)} (default: main)")
    parser.add_argument(
        "-c",
        "--contenders",
        type=lambda text: text.split(","),
        default=CONTENDERS,
        help=f"numpy, peers and devices, with commas between (default: {','.join(CONTENDERS)})",
    )
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to spend on warm calls (default: 1)")
    parser.add_argument("--timeout", type=float, default=120.0, help="when to give a contender up (default: 120 s)")
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    parser.add_argument("--plot", type=Path, help="also draw the speed-ups in this image file")
    return parser


def install_peers():
    check = [PEERS_PYTHON, "-c", f"import importlib.util as u; exit(not all(map(u.find_spec, {PEERS})))"]
    if not PEERS_PYTHON.exists() or subprocess.run(check, check=False).returncode:
        subprocess.run([sys.executable, "-m", "venv", PEERS_PYTHON.parent.parent], check=True)
        subprocess.run([PEERS_PYTHON, "-m", "pip", "install", "-r", ROOT / "benchmarks" / "peers.txt"], check=True)


def _measured(contender, workload, options):
    python = PEERS_PYTHON if contender in PEERS else sys.executable
    command = [python, "-m", "benchmarks.measure", contender, workload, str(options.seconds)]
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
