"""What can be timed only once waits for a quiet machine, though not for ever."""

import itertools

import pytest

from nbtensor.loops import lulls


@pytest.mark.parametrize(("probes", "left"), [([1, 1.2], 4), ([1, 2, 2, 1], 2), ([1, *[2] * 9], 0)])
def test_it_waits_while_python_is_slower_than_it_has_been(probes, left, monkeypatch):
    times = iter(probes)
    monkeypatch.setattr(lulls, "_best", 9)
    monkeypatch.setattr(lulls, "repeat", lambda *_, **__: [next(times)])
    monkeypatch.setattr(lulls, "perf_counter", itertools.count().__next__)
    assert (lulls.is_lull(), lulls.wait(5)) == (True, left)
