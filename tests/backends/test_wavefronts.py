"""Launches on large arrays take turns on tiles, and give the same results as when each runs whole."""

import itertools

import numpy as np
import pytest

import nbtensor
from nbtensor.backends.cpu import tiling
from nbtensor.backends.cpu.wavefronts import Stretches, Work, groups_of
from tests.notebook import assert_same_as_plain


def sweep(rng, tasks):
    """A wave that writes its own rows of one memory, and reads shifted, wrapped or all rows of others."""
    edges = np.linspace(0, 1000, tasks + 1).round()
    starts, ends = edges[:-1], edges[1:]
    written, *read = rng.permutation(4)[: rng.integers(2, 4)]
    touches = [(written, Stretches(starts, ends, is_written=True))]
    for memory in read:
        for shift in rng.choice([0, 3, -3, 20, 995, 500], 2, p=[0.3, 0.25, 0.25, 0.1, 0.08, 0.02]):
            touches += [(memory, Stretches(starts + each, ends + each, False)) for each in (shift, shift - 1000)]
    return Work(tasks, touches)


def meet(first, one, second, other):
    pairs = itertools.product(first.touches, second.touches)
    shared = ((a, b) for (memory, a), (same, b) in pairs if memory == same and (a.is_written or b.is_written))
    return np.any([(a.starts[one] < b.ends[other]) & (b.starts[other] < a.ends[one]) for a, b in shared], axis=0)


@pytest.mark.parametrize("seed", range(10))
def test_each_task_runs_once_and_after_all_that_it_depends_on(seed):
    rng = np.random.default_rng(seed)
    waves = [sweep(rng, rng.choice([1, 60, 97, 128], p=[0.05, 0.25, 0.3, 0.4])) for _ in range(16)]
    groups = [*groups_of(waves, rng.choice([4, 8]), 1e9)]
    assert [number for group in groups for number in group.waves] == [*range(16)]
    assert any(group.rounds for group in groups)
    for group in (group for group in groups if group.rounds):
        when = {number: np.full((3, waves[number].tasks), -1) for number in group.waves}
        for round_, tiles in enumerate(group.rounds):
            for tile, runs in enumerate(tiles):
                for turn, (number, first, count) in enumerate(runs):
                    assert (when[number][:, first : first + count] == -1).all()
                    when[number][:, first : first + count] = [[round_], [tile], [turn]]
        assert all((each >= 0).all() for each in when.values())
        for early, late in itertools.combinations(group.waves, 2):
            a, b = when[early][:, :, None], when[late][:, None]
            is_ordered = (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] == b[1]) & (a[2] < b[2]))
            assert (is_ordered | ~meet(waves[early], np.s_[:, None], waves[late], np.s_[None])).all()


CELLS = {
    "in place": "u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])",
    "periodic": "u = 0.5 * (np.roll(u, 1, 0) + np.roll(u, -2, 0))",
    "staggered": "v[:-1] += 0.5 * (u[1:] - u[:-1]); u[1:] += 0.5 * (v[1:] - v[:-1]); u[500, 9] = t; u[:, 0] = u[:, 1]",
}


@pytest.mark.parametrize("passes", [6, 90])
@pytest.mark.parametrize("name", CELLS)
def test_time_steps_on_a_large_grid_share_tiles_and_keep_their_bits(monkeypatch, name, passes):
    longest = []

    def noted(*arguments):
        groups = [*groups_of(*arguments)]
        longest.extend(len(group.waves) for group in groups)
        return groups

    monkeypatch.setattr(tiling, "groups_of", noted)
    monkeypatch.setattr(tiling, "thread_limit", lambda: 2)
    setup = "u, v = (rng.random((2100, 300)) for _ in range(2))"
    assert_same_as_plain(f"for t in range({passes}):\n    {CELLS[name]}", setup, action="default")
    assert max(longest) >= 6
    assert all(event.seconds > 0 for part in nbtensor.last_run()._parts.values() for event in part.events)
