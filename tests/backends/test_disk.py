import os
import stat

import pytest

from nbtensor.backends import disk
from nbtensor.backends.cpu.library import Library
from nbtensor.backends.cpu.machine import Machine

KEY = disk.key_of("a kernel")
TEXT = "define i64 @answer() {\n ret i64 42\n}"


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NBTENSOR_CACHE_DIR", str(tmp_path / "cache"))


def entries():
    return [path for path in disk.folder().rglob("*") if path.is_file()]


def test_an_entry_comes_back_and_is_private():
    assert disk.load(KEY) is None
    disk.save(KEY, b"code")
    assert disk.load(KEY) == b"code"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (disk.folder(), *entries())] == [0o700, 0o600]


def test_an_entry_that_others_can_write_is_not_trusted():
    disk.save(KEY, b"code")
    entries()[0].chmod(0o666)
    assert disk.load(KEY) is None


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(damage):
    assert [Library([TEXT], Machine.host(), ["answer"]).is_new for _ in range(2)] == [True, False]
    (path,) = entries()
    path.write_bytes(damage(path.read_bytes()))
    assert [Library([TEXT], Machine.host(), ["answer"]).is_new for _ in range(2)] == [True, False]


def test_code_for_another_processor_is_not_reused():
    Library([TEXT], Machine.host(), ["answer"])
    assert Library([TEXT], Machine.host().without("aes", "crc"), ["answer"]).is_new


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    assert [Library([TEXT], Machine.host(), ["answer"]).is_new for _ in range(2)] == [True, True]


@pytest.mark.parametrize(("bound", "value"), [("MOST_ENTRIES", 3), ("MOST_BYTES", 3500)])
def test_the_least_recently_used_entries_make_room(monkeypatch, bound, value):
    monkeypatch.setattr(disk, bound, value)
    for age, key in enumerate(["a1", "a2", "a3"]):
        disk.save(key, bytes(1000))
        os.utime(disk.folder() / "a" / key, (age, age))
    disk.load("a1")
    disk.save("a4", bytes(1000))
    assert sorted(path.name for path in entries()) == ["a1", "a3", "a4"]
