"""Whether an exception raised now might be handled by captured code. It is seldom asked, so it may be slow."""

from __future__ import annotations

import ast
import sys
import warnings
from functools import lru_cache
from traceback import walk_stack

from nbtensor.capture.places import Place


def may_be_handled() -> bool:
    """Rewritten code is known by the places among its constants."""
    for frame, line in walk_stack(sys._getframe()):
        place = next((each for each in frame.f_code.co_consts if type(each) is Place), None)
        if place is not None and any(line in lines for lines in _guarded_lines(place.source)):
            return True
    return False


@lru_cache(16)
def _guarded_lines(source: str) -> list[range]:
    with warnings.catch_warnings(action="ignore"):
        blocks = [node.body for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Try | ast.With)]
    return [range(body[0].lineno, (body[-1].end_lineno or 0) + 1) for body in blocks]
