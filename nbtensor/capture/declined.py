"""How the recorder says that an operation is NumPy's to run."""

from typing import NamedTuple


class Declined(NamedTuple):
    """The recorder did nothing that a user could see. Flush, then make the call as it was written."""

    reason: str
    is_fallback: bool = True  # false if the call computes nothing on arrays, or is about to raise


TOO_SMALL = Declined("it is too small to repay compiling", is_fallback=False)


class UnfilledError(Exception):
    """The operation can be recorded, but only once the pending arrays are filled."""
