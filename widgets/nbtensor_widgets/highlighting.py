"""Code as HTML. Tokens get the shortest tags there are, because a saved notebook keeps every one."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from markupsafe import Markup
from pygments.lexer import Lexer, RegexLexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, Operator, String, Text

from nbtensor.loops.translation.unit import LINES_OF_A_SOURCE

LONGEST_LINE = 400

_TAGS = {Comment: "i", Keyword.Type: "em", Keyword: "b", Operator.Word: "b", Number: "u", String: "q"}
_TAGS |= {Name.Function: "b", Name.Builtin: "em", Name.Label: "q"}
_NUMBER = re.compile(r"0x[0-9A-Fa-f]+|[0-9]+")


class IrLexer(RegexLexer):
    """For MLIR and UOps, which Pygments has no lexer for."""

    tokens = {  # noqa: RUF012 (Pygments wants it so)
        "root": [
            (r"//.*", Comment),
            (r"[%@^][\w.]+", Name.Variable),
            (r"\b(memref|index|bool|ptr|(u?int|float|[if])\d+)\w*", Keyword.Type),
            (r"\b([a-z]+\.[a-z_]\w*|[A-Z][A-Z_\d]+)\b", Keyword),
            (r"-?\d[\w.]*", Number),
            (r"\w+|\s+|.", Text),
        ]
    }


class Line(NamedTuple):
    text: str
    link: int | None = None  # the line of the cell whose work it does
    mark: str = ""  # "added", "removed" or "skipped"


@cache
def lexer(form: str) -> Lexer:
    names = {"python": "python", "loops": "python", "llvm": "llvm", "asm": "gas", "opencl": "c"}
    return get_lexer_by_name(names[form], stripnl=False) if form in names else IrLexer(stripnl=False)


def python_lines(lines: Sequence[str], longest: int) -> list[Markup]:
    """Lexed together, since a string may span several."""
    text = "\n".join(_shortened(line, longest).replace("\r", "") for line in lines)
    return [*map(Markup, _tagged(lexer("python").get_tokens(text + "\n")).split("\n"))][: len(lines)]


def block(lines: Sequence[Line], form: str, most_bytes: int) -> Markup:
    """A listing's inside. Lines with the same link and mark share an element, and what does not fit is counted."""
    coloured, size = list[Line](), 0
    spare = most_bytes - sum(len(line.text) + 8 for line in lines)  # colour gives way before any line does
    for line in lines:
        if size > most_bytes:
            coloured.append(Line(f"… {len(lines) - len(coloured):,} more lines", mark="skipped"))
            break
        text = _shortened(line.text, LONGEST_LINE)
        tagged = _coloured(text, form) if spare > 0 and line.mark != "skipped" else html.escape(text, quote=False)
        opening = 34 if coloured and coloured[-1][1:] != line[1:] else 1
        spare, size = spare - (len(tagged) + opening - len(text) - 8), size + len(tagged) + opening
        coloured.append(line._replace(text=tagged))
    pieces = []
    for (link, mark), group in groupby(coloured, lambda line: line[1:]):
        attributes = f' class="{mark}"' if mark else f" class=L{link} data-l={link % LINES_OF_A_SOURCE}" if link else ""
        pieces.append(f"<span{attributes}>{''.join(line.text + chr(10) for line in group)}</span>")
    return Markup("".join(pieces))


def _coloured(text: str, form: str) -> str:
    """Generated lines mostly differ only in their numbers, so each shape of line is lexed once."""
    first, *rest = _shape(_NUMBER.sub("1", text), form)
    return first + "".join(number + piece for number, piece in zip(_NUMBER.findall(text), rest, strict=True))


@lru_cache(maxsize=4096)
def _shape(text: str, form: str) -> list[str]:
    return _tagged(lexer(form).get_tokens(text)).removesuffix("\n").split("1")


def _tagged(tokens: Iterable[tuple[Any, str]]) -> str:
    pieces = []
    for tag, group in groupby(tokens, lambda token: _tag_of(token[0])):
        lines = html.escape("".join(text for _, text in group), quote=False).split("\n")
        pieces.append("\n".join(f"<{tag}>{line}</{tag}>" if tag and line else line for line in lines))
    return "".join(pieces)


@cache
def _tag_of(kind: Any) -> str:
    return next((tag for family, tag in _TAGS.items() if kind in family), "")


def _shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]}…"
