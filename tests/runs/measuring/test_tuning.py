"""The search runs real kernels, but on a clock of the test's own, so that it knows which schedule should win."""

import numpy as np
import pytest

import nbtensor
from nbtensor.backends import find
from nbtensor.runs.figures import Timing
from nbtensor.runs.measuring import tuning
from tests import notebook
from tests.widgets.viewing import shown, tabs

SETUP, CELL = "x = rng.random((48, 160))", "y = (x * x).sum(axis=1)"


@pytest.fixture(autouse=True)
def nothing_is_remembered(tmp_path, monkeypatch):
    def forget_in_memory():
        for device in (find("cpu"), find("opencl")):
            device._binaries.clear()
            device._executables.clear()

    monkeypatch.setenv("NBTENSOR_CACHE_DIR", str(tmp_path))
    forget_in_memory()
    yield forget_in_memory
    forget_in_memory()


@pytest.fixture
def search(monkeypatch):
    """Tunes the cell. `cost` gives a schedule's seconds, and `spoil` may change its results."""
    launch, untried = tuning.Search._launch, tuning.Search._untried

    def tuned(cost, device="cpu", candidates=4, spoil=lambda schedule, result: None):
        def timed(self, executable):
            launch(self, executable)
            spoil(schedule := executable.binaries[0].program.schedule, self.arrays[self.results[0]])
            return cost(schedule, "; ".join(self.default))

        def some(self):
            return (steps for _, steps in zip(range(candidates), untried(self), strict=False))

        monkeypatch.setattr(tuning.Search, "_launch", timed)
        monkeypatch.setattr(tuning.Search, "_untried", some)
        html = shown(f"%%uop --device {device} --tune=600\n{CELL}", SETUP)["text/html"]
        return nbtensor.last_run().tunings[0], tabs(html)["Compare"]

    return tuned


def next_schedule(device="cpu"):
    notebook.assert_same_as_plain(CELL, SETUP, f"--device {device}", rounds=["y"])
    return nbtensor.last_run().kernels[0]._binary.program.schedule


def default_is_slow(schedule, default):
    return 2.0 if schedule == default else 1.0


def test_the_winner_is_shown_and_is_found_again_on_disk(search, device, nothing_is_remembered):
    found, compare = search(default_is_slow, device, candidates=3)
    assert found.speedup == 2
    assert {candidate.schedule for candidate in found.candidates} == {
        code.text for code in compare.select(".nbt-candidates td:first-child")
    }
    assert compare.select(".added")
    assert next_schedule(device) == found.best.schedule != found.default.schedule
    nothing_is_remembered()
    assert next_schedule(device) == found.best.schedule


@pytest.mark.parametrize("others", [1.5, 1.0, 0.99])
def test_the_default_stays_unless_it_is_clearly_beaten(search, others):
    found, _ = search(lambda schedule, default: 1.0 if schedule == default else others)
    assert len(found.candidates) == 5
    assert next_schedule() == found.default.schedule


def test_tuning_again_keeps_an_earlier_winner_only_while_it_is_faster(search):
    first, _ = search(default_is_slow)
    again, _ = search(lambda schedule, _: 0.99 if schedule == first.best.schedule else 1.0)
    assert again.best.schedule == next_schedule() == first.best.schedule
    search(lambda schedule, default: 1.0 if schedule == default else 2.0)
    assert next_schedule() == first.default.schedule


def test_a_fast_candidate_with_wrong_results_cannot_win(search):
    default = next_schedule()

    def spoil(schedule, result):
        result[-1] += schedule != default

    found, _ = search(default_is_slow, spoil=spoil)
    assert {each.problem for each in found.candidates[1:]} == {"its results differ from the default's"}
    assert next_schedule() == default


def test_the_search_climbs_further_than_one_change(search):
    def lanes(schedule):
        return sum(int(step.split()[-1]) for step in schedule.split("; ") if step.startswith("lanes"))

    found, _ = search(lambda schedule, _: 1 + abs(np.log2(max(lanes(schedule), 1) / 2)), candidates=30)
    assert lanes(found.default.schedule) >= 8
    assert lanes(found.best.schedule) == 2


def test_a_lead_within_the_spread_is_no_win():
    steady, noisy, clear = Timing((10, 10, 10)), Timing((5, 8, 14)), Timing((9, 9, 9))
    assert tuning.winner_among([steady, noisy], 0) == 0
    assert tuning.winner_among([steady, noisy, clear], 0) == 2


@pytest.mark.parametrize("cell", ["y = x @ x.T", "x[1:] = x[:-1] * 2", "y = np.cumsum(x - x.mean(axis=0), axis=1)"])
def test_every_schedule_that_a_real_search_compiles_is_right(cell):
    notebook.run(f"%%uop --quiet --tune=1.5\n{cell}", "x = rng.random((37, 45), 'f4')")
    problems = [each.problem or "" for found in nbtensor.last_run().tunings for each in found.candidates]
    assert problems
    assert not [problem for problem in problems if "differ" in problem or "failed" in problem]
    notebook.assert_same_as_plain(cell, "x = rng.random((37, 45), 'f4')", rounds=["y"])
