"""The programs as numba's users would write them: hot loops in typed functions, and NumPy where numba lacks a call."""

from benchmarks.numba_forms.classics import *  # noqa: F403
from benchmarks.numba_forms.models import *  # noqa: F403
from benchmarks.numba_forms.more_workloads import *  # noqa: F403
from benchmarks.numba_forms.pipelines import *  # noqa: F403
from benchmarks.numba_forms.routines import *  # noqa: F403
from benchmarks.numba_forms.scalar import *  # noqa: F403
from benchmarks.numba_forms.slices import *  # noqa: F403
from benchmarks.numba_forms.workloads import *  # noqa: F403
