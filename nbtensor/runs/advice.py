"""The costliest line that did not compile, why it did not, and what to write instead."""

from __future__ import annotations

import re
from typing import NamedTuple

from nbtensor.capture.clock import Worker
from nbtensor.loops import anatomy
from nbtensor.routines import NUMPYS
from nbtensor.runs.run import Run
from nbtensor.runs.shares import IMPORT, is_notable

_LIBRARIES = NUMPYS, "BLAS"
_FOR_CODE = {
    r"\b(vectorize|frompyfunc)\(": "Call the function on the whole array, with `np.where` in place of each `if`.",
    r"\bapply_along_axis\(": "Write the function for the whole array, and give its reductions an `axis`.",
    r"\.(apply|map|iterrows|itertuples)\(": "Compute on whole columns, as in `df.a * df.b`, or on `.to_numpy()`.",
    r"\b(\w+) *= *np\.(append|concatenate|[vh]stack)\(\W*\1\b": "Collect the pieces in a list, and join them once.",
    r"\bnp\.(arg)?sort\(.*\)\[:\w+\]": "`np.partition` and `np.argpartition` find the first few without a whole sort.",
    r"\binv\(.*\) *@": "`np.linalg.solve` is quicker than multiplying by an inverse, and more accurate.",
    r"(?<![\w.])(sum|min|max|any|all)\(\w+\)": "On an array, use NumPy's method: Python's function takes each element.",
}
_FOR_REASONS = {
    r"is a (memmap|matrix|recarray),": "`np.asarray` gives a view of it that compiles.",
    r"is a MaskedArray": "Keep `.data` and `.mask` as two plain arrays, and use `np.where` or `where=`.",
    r"of pandas|pandas has rules|a column of": "Take the columns with `.to_numpy()`, and compute on those.",
    r"np\.errstate": 'Under `np.errstate(all="warn")` or `"ignore"` the work compiles.',
    r"converting a long list": "Make the array once, in an earlier cell.",
    r"cannot hold the dtype": "Convert it once with `astype`, to a native type of number.",
    r"it is a generator": "Have the function return an array or a list.",
    r"source (cannot be found|is not the code)": "Define the function in a cell or a file, and run that again.",
    r"keep changing shape": "Keep the shapes fixed, and mask what is not wanted with `np.where`.",
    r"too little work|loop ran in Python": "Give each pass more to do: make the innermost loop an operation on arrays.",
}


class Obstacle(NamedTuple):
    line: int
    share: float
    reason: str
    advice: str  # what to write instead; often there is nothing

    def __str__(self) -> str:
        text = f"Line {self.line} takes {self.share:.0%} of the time and did not compile: {self.reason}. {self.advice}"
        return text.rstrip()


def costliest_obstacle(run: Run) -> Obstacle | None:
    native = {each.line for each in run.times if each.ran == "native"}
    looped = (line for loop in run.loops if loop.line in native for line in anatomy.lines_of(loop))
    native |= {line.number for line in looped if line.source is run._source and not line.exits}  # but for first passes
    slow = (each for each in run.times if each.line not in native and is_notable(each))
    if (worst := max(slow, key=lambda each: each.seconds, default=None)) is None:
        return None
    blamed = {reason: seconds for (line, _, reason), seconds in run._accounts.items() if line == worst.line}
    reasons = (reason for line, reason in run.fallbacks if line == worst.line)
    reason = max(reasons, key=lambda reason: blamed.get(reason, 0.0), default=None)
    code = "".join(run._source.split("\n")[worst.line - 1 : worst.line])
    exits = [why for loop in run.loops if loop.line == worst.line for (_, why), _ in loop.exits.most_common(1)]
    reason = reason or (f"Python keeps taking over from its native code, for {exits[0]}" if exits else None)
    called = [each.function for each in run.routines if each.line == worst.line and each.by in _LIBRARIES]
    reason = (
        reason
        or (f"NumPy's own `{called[0]}` does it, as fast as any" if called else "")
        or likely_reason(code, worst.ran)
    )
    return Obstacle(worst.line, worst.share, reason, instead(code, reason))


def likely_reason(code: str, ran: Worker) -> str:
    if IMPORT.match(code):
        return "it imports a module, which only a first run waits for"
    if ran == "library":
        return "a library does its work"
    return "its loop ran in Python" if re.search(r"\b(for|while)\b", code) else "it is Python, with no array work"


def instead(code: str, reason: str) -> str:
    """Empty if nothing better is known."""
    tables = ((_FOR_CODE, code), (_FOR_REASONS, reason))
    return next((advice for table, text in tables for sign, advice in table.items() if re.search(sign, text)), "")
