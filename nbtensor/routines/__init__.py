"""Work on filled arrays that no graph can express, because where it reads or writes depends on values.

`native.py` compiles such loops for the pool, and `threads.py` spreads NumPy's own routines over threads. Lengths are
run-time values, so each loop is compiled once for its dtypes. No result depends on the number of threads.
"""

NATIVE, THREADS, NUMPYS = "native code", "NumPy's routine on threads", "NumPy's routine"
