"""A library is known for one wherever it lies, and the user's own modules are not."""

import pytest

from nbtensor.capture.libraries import LARGEST_OWN_PACKAGE, is_users_file

LARGE = "#" * LARGEST_OWN_PACKAGE + "\n"


@pytest.mark.parametrize(
    ("files", "is_users"),
    [
        ({"model.py": "", "other-1.dist-info/RECORD": "other/model.py,,"}, True),
        ({"own/model.py": "", "own/__init__.py": "", "own/.venv/large.py": LARGE}, True),
        ({"own/model.py": "", "own.egg-info/SOURCES.txt": "own/model.py"}, True),
        ({"tool.py": "", "tool-1.dist-info/RECORD": "tool.py,,"}, False),
        ({"space/tool/core.py": "", "tool-1.dist-info/RECORD": '"space/tool/a,b.py",,'}, False),
        ({"another/site-packages/tool.py": ""}, False),
        ({"copy/core/a.py": "", "copy/core/__init__.py": "", "copy/__init__.py": "", "copy/b.py": LARGE}, False),
    ],
)
def test_whose_the_first_file_is(files, is_users, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert is_users_file(str(tmp_path / next(iter(files)))) == is_users
