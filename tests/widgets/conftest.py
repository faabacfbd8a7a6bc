import pytest

from tools import jupyterlab


@pytest.fixture(scope="module")
def browser(program):
    with jupyterlab.chromium(program("chromium")) as opened:
        yield opened
