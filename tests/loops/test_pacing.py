import pytest

from nbtensor.loops.pacing import Pacing


@pytest.mark.parametrize("gain", [0.5, 0.9, 1.1, 2])
def test_most_of_the_time_goes_the_faster_way_also_after_a_change(gain):
    pacing = Pacing()
    for shared_pace in (gain, 1 / gain):
        shared = 0
        for _ in range(10_000):
            shared += pacing.shares
            pacing.note(1e-4, int(1000 * (shared_pace if pacing.shares else 1)))
        assert shared > 8500 if shared_pace > 1 else shared < 1500


def test_a_slow_start_does_not_keep_the_faster_way_out():
    pacing, shared, run = Pacing(), 0, 0
    pacing.usually_shares = False
    for _ in range(10_000):
        run = run + 1 if pacing.shares else 0
        shared += pacing.shares
        pacing.note(1e-4, 1500 if run > 8 else 300 if run else 1000)
    assert shared > 8500
