import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it arranges Linux's address space")
def test_code_reaches_its_constants_when_the_only_free_pages_are_gigabytes_apart(python):
    code = """
        import ctypes, mmap
        from nbtensor.backends.cpu.library import Library
        from nbtensor.backends.cpu.machine import Machine

        libc, word, apart = ctypes.CDLL(None), ctypes.c_size_t, 5 << 30
        libc.mmap.restype = word
        def reserve(size):
            return libc.mmap(None, word(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, word(0))

        text = "define double @scaled(double %x) { %y = fmul double %x, 1.234567  ret double %y }"
        libraries = [Library([text], Machine.host(), ["scaled"])]
        start = reserve(20 * apart)
        for _ in range(100_000):  # fills the holes that come before it
            if reserve(mmap.PAGESIZE) < start:
                break
        for number in range(1, 20):
            libc.munmap(word(start + number * apart), word(mmap.PAGESIZE))
        libraries += [Library([text], Machine.host(), ["scaled"]) for _ in range(5)]
        print({ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(each.addresses[0])(2) for each in libraries})
    """
    assert python(code) == "{2.469134}\n"
