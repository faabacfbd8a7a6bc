"""What strings are asked. Beyond ASCII, the answers are Python's to give."""

from __future__ import annotations

from typing import Any

from nbtensor.loops.models import models


@models(int)
def _whole_number(text: str, /) -> Any:
    digits, value = text[1:] if text[:1] == "-" else text[:], 0
    assert 0 < len(digits) < 19
    for each in digits:
        assert "0" <= each <= "9"
        value = value * 10 + ord(each) - 48
    return -value if len(digits) < len(text) else value


@models(float)
def _decimal(text: str, /) -> Any:
    """Both the digits and the power of ten are exact as floats, so their quotient is rounded correctly."""
    digits, value, scale, has_point = text[1:] if text[:1] == "-" else text[:], 0.0, 1.0, False
    for each in digits:
        if each == "." and not has_point:
            has_point = True
        else:
            assert "0" <= each <= "9"
            value, scale = value * 10 + (ord(each) - 48), scale * 10 if has_point else scale
    assert 0 < len(digits) - has_point < 16
    return -(value / scale) if len(digits) < len(text) else value / scale


@models(str.isspace)
def _is_space(text: str, /) -> Any:
    for each in text:
        assert ord(each) < 128
        if not (9 <= ord(each) <= 13 or 28 <= ord(each) <= 32):
            return False
    return len(text) > 0


@models(str.strip)
def _stripped(text: str, /) -> Any:
    start, end = 0, len(text)
    while start < end and text[start].isspace():
        start += 1
    while start < end and text[end - 1].isspace():
        end -= 1
    return text[start:end]


@models(str.split)
def _words(text: str, /) -> Any:
    words, start = [], 0
    for at in range(len(text) + 1):
        if at == len(text) or text[at].isspace():
            if at > start:
                words.append(text[start:at])
            start = at + 1
    return words


@models(str.split)
def _fields(text: str, separator: str, /) -> Any:
    assert len(separator) == 1
    fields, start = [], 0
    for at in range(len(text) + 1):
        if at == len(text) or text[at] == separator[0]:
            fields.append(text[start:at])
            start = at + 1
    return fields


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
