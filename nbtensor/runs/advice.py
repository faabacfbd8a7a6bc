"""Why a slow line did not compile, where no fallback says so, and what to write instead."""

from __future__ import annotations

import re

from nbtensor.capture.clock import Worker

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


def likely_reason(code: str, ran: Worker) -> str:
    if re.match(r"\s*(import|from)\b", code):
        return "it imports a module"
    if ran == "library":
        return "a library does its work"
    return "its loop ran in Python" if re.search(r"\b(for|while)\b", code) else "it is Python, with no array work"


def instead(code: str, reason: str) -> str:
    """Empty if nothing better is known."""
    tables = ((_FOR_CODE, code), (_FOR_REASONS, reason))
    return next((advice for table, text in tables for sign, advice in table.items() if re.search(sign, text)), "")
