import pytest
from IPython.core.error import UsageError

from nbtensor.runs.figures import Variant
from nbtensor.runs.measuring import NOTHING, Request
from nbtensor_magics.flags import parse
from tests import notebook


@pytest.mark.parametrize(
    ("line", "request_", "rest"),
    [
        ("y = x --bench", NOTHING, "y = x --bench"),
        ("--bench y = x", Request(bench=True), "y = x"),
        ("--tune", Request(tune=20), ""),
        ("--tune=2.5 y = x", Request(tune=2.5), "y = x"),
        ("--tune 3 --bench", Request(tune=3, bench=True), ""),
        ("--tune 3 * x", Request(tune=20), "3 * x"),
        ("--compare", Request(compare=()), ""),
        ("--compare cpu opencl:0 y = x", Request(compare=(Variant("cpu"), Variant("opencl:0"))), "y = x"),
        ("--compare 'cpu lanes i 4' --quiet", Request(compare=(Variant("cpu", "lanes i 4"),)), ""),
        ("--compare cpu,opencl gpu = x", Request(compare=(Variant("cpu,opencl"),)), "gpu = x"),
    ],
)
def test_flags_are_read_off_the_front_of_the_line(line, request_, rest):
    assert (parse(line).request, parse(line).rest) == (request_, rest)


def test_fastmath_takes_all_of_its_flags_or_some():
    assert parse("").settings.options.fastmath == set()
    assert parse("--fastmath=nnan,arcp").settings.options.fastmath == {"nnan", "arcp"}
    assert parse("--fastmath").settings.options.fastmath > {"nnan", "arcp", "reassoc"}


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--benh", "Did you mean --bench?"),
        ("opencl", "Did you mean --device opencl?"),
        ("--bench=3", "takes no value"),
        ("--schedule", "needs a value"),
        ("--schedule 'lanes i 4", "quotes closed"),
        ("--schedule 'map_1: none; map_1: none'", "names map_1 twice"),
        ("--tune=soon", "the seconds"),
        ("--tune=0", "the seconds"),
        ("--tune --schedule none", "one or the other"),
        ("--fastmath=quick", "quick"),
        ("--compare cpu opencl:99", "no device 'opencl:99'"),
        ("--compare cpu lanes i 4", "'lanes i 4' is no variant"),
        ("--compare" + " cpu" * 9, "at most 8"),
    ],
)
def test_a_bad_flag_is_refused_before_the_cell_runs(flags, advice):
    outcome = notebook.run(f"%%uop {flags}\nran = True")
    assert isinstance(outcome.error, UsageError)
    assert advice in str(outcome.error)
    assert "ran" not in outcome.names
