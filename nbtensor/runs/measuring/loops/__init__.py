"""Checks and times a run's compiled loops after the fact, by replaying each alone on copies."""

from __future__ import annotations

from nbtensor.loops.auditing import seconds_to_step_a_bar
from nbtensor.runs.figures import LoopTimes
from nbtensor.runs.measuring.loops.keeping import Keeper
from nbtensor.runs.measuring.loops.replaying import CannotReplayError, replayed
from nbtensor.runs.measuring.progress import Progress, within
from nbtensor.runs.run import Run

__all__ = ["Keeper", "replay_loops"]


def replay_loops(run: Run, keeper: Keeper, progress: Progress, *, is_checked: bool) -> list[str]:
    """Enters their figures in the run, and gives the reason for each loop that has none."""
    loops, problems = {key: loop for key, loop in run._loops.items() if not loop.audited_passes}, []
    for number, (key, loop) in enumerate(loops.items()):
        share = within(progress, number / len(loops), (number + 1) / len(loops), f"replaying line {loop.line}")
        try:
            if isinstance(start := keeper.start_of(key), str):
                raise CannotReplayError(start)
            found = replayed(start, keeper.variables, share, is_timed=not is_checked)
        except CannotReplayError as error:
            if key in run._ledger.loops:  # otherwise it has become part of another
                advice = f"Run the cell with `{'--check' if is_checked else '--bench'}`."
                problems.append(f"The loop in line {loop.line} {error}. {advice}")
            continue
        for name, distance in found.distances.items() if is_checked else ():
            run._enter_loop_difference(name, loop.line, distance)
        if not is_checked or key not in run._replayed:  # its other entries count as they ran, and gain as much
            step = seconds_to_step_a_bar() if start.has_bar else 0.0
            plain = found.gain * (loop._core_seconds - start.core_seconds + found.core_seconds) + step * loop.passes
            seconds = loop.seconds - start.seconds + found.seconds + step * start.passes
            run._replayed[key] = LoopTimes(loop.line, plain, seconds, loop.passes, found.passes)
    return problems
