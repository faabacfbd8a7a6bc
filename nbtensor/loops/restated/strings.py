"""What strings are asked. Beyond ASCII, the answers are Python's to give."""

from __future__ import annotations

from typing import Any

from nbtensor.loops.models import models


@models(int)
def _digits(text: str, /) -> Any:
    assert 0 < len(text) < 19
    value = 0
    for each in text:
        assert "0" <= each <= "9"
        value = value * 10 + ord(each) - 48
    return value


@models(str.isdigit, str.isdecimal, str.isnumeric)
def _is_digit(text: str, /) -> Any:
    assert text.isascii()
    return len(text) > 0 and all("0" <= each <= "9" for each in text)


@models(str.isalpha)
def _is_alpha(text: str, /) -> Any:
    assert text.isascii()
    return len(text) > 0 and all(97 <= ord(each) | 32 <= 122 for each in text)


@models(str.isupper)
def _is_upper(text: str, /) -> Any:
    assert text.isascii()
    return any("A" <= each <= "Z" for each in text) and not any("a" <= each <= "z" for each in text)


@models(str.islower)
def _is_lower(text: str, /) -> Any:
    assert text.isascii()
    return any("a" <= each <= "z" for each in text) and not any("A" <= each <= "Z" for each in text)


@models(str.isascii)
def _is_ascii(text: str, /) -> Any:
    return all(ord(each) < 128 for each in text)


@models(str.startswith)
def _starts_with(text: str, start: str, /) -> Any:
    return text[: len(start)] == start


@models(str.endswith)
def _ends_with(text: str, end: str, /) -> Any:
    return len(end) <= len(text) and text[len(text) - len(end) :] == end


@models(str.count)
def _count(text: str, wanted: str, /) -> Any:
    if len(wanted) == 1:
        return sum(each == wanted[0] for each in text)
    found = at = 0
    while at <= len(text) - len(wanted):
        is_here = text[at : at + len(wanted)] == wanted
        found, at = found + is_here, at + (max(len(wanted), 1) if is_here else 1)
    return found


@models(str.find)
def _find(text: str, wanted: str, start: int = 0, /) -> Any:
    assert start >= 0
    for at in range(start, len(text) - len(wanted) + 1):
        if text[at : at + len(wanted)] == wanted:
            return at
    return -1


@models(str.index)
def _index(text: str, wanted: str, /) -> Any:
    at = text.find(wanted)
    assert at >= 0
    return at
