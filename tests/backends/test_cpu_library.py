import ctypes
import os
import threading
import uuid

import pytest
import threadpoolctl

from nbtensor.backends.cpu import compiler, library
from nbtensor.backends.cpu.library import Library
from nbtensor.backends.cpu.machine import Machine


def chain(length):
    """Modules that no cache has, each of which adds one to what the next gives."""
    adding = "declare i32 @f{1}() define i32 @f{0}() {{ %x = call i32 @f{1}()  %y = add i32 %x, 1  ret i32 %y }}"
    texts = [adding.format(each, each + 1) for each in range(length)] + [f"define i32 @f{length}() {{ ret i32 0 }}"]
    return [f"; {uuid.uuid4()}\n{text}" for text in texts]


def result_of(loaded):
    return ctypes.CFUNCTYPE(ctypes.c_int)(loaded.addresses[0])()


def test_two_modules_are_compiled_at_once(monkeypatch):
    both, real = threading.Barrier(2, timeout=60), compiler.object_code
    texts = chain(1)
    monkeypatch.setattr(library, "thread_limit", lambda: 2)

    def meeting(text, machine):
        if text in texts:
            both.wait()
        return real(text, machine)

    monkeypatch.setattr(compiler, "object_code", meeting)
    assert result_of(Library(texts, Machine.host(), ["f0"])) == 1


def test_an_error_on_another_thread_reaches_whoever_needs_the_code():
    broken = Library([*chain(3), "no LLVM"], Machine.host(), ["f0"], aside=True)
    with pytest.raises(RuntimeError, match="parsing"):
        result_of(broken)
    assert not broken.is_compiled


def test_a_limit_of_one_thread_holds_for_compiling(monkeypatch):
    texts, threads, real = chain(5), {}, compiler.object_code
    monkeypatch.setattr(
        compiler, "object_code", lambda text, to: threads.update({text: threading.get_ident()}) or real(text, to)
    )
    with threadpoolctl.threadpool_limits(1):
        assert result_of(Library(texts, Machine.host(), ["f0"])) == 5
    assert {threads[text] for text in texts} == {threading.get_ident()}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_has_what_was_being_compiled_and_can_compile_more(python):
    code = f"""
        import os, runpy
        globals().update(runpy.run_path({__file__!r}))

        library = Library(chain(20), Machine.host(), ["f0"], aside=True)
        if not (child := os.fork()):
            os._exit(result_of(library) + result_of(Library(chain(3), Machine.host(), ["f0"])))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), result_of(library))
    """
    assert python(code) == "23 20\n"


def test_a_module_that_fails_its_verification_can_be_collected(python):
    code = """
        import gc
        from nbtensor.backends.cpu import compiler, machine
        for _ in range(9):
            try:
                compiler.object_code("define i32 @f() { %x = add i32 %x, 1  ret i32 %x }", machine.Machine.host())
            except RuntimeError as error:
                error.cycle = error
            gc.collect()
        print("alive")
    """
    assert python(code) == "alive\n"
