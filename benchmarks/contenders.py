"""How each contender runs a workload. Each is given a function and its arguments, and gives the call to time.

Imports are late, because the peers live in an environment of their own and no process should load two of them.
"""

import ast
import inspect
import types
from functools import partial

PEERS = ("jax", "numba", "torch")


def call_for(contender, function, arguments):
    """A contender is `numpy`, a peer or one of nbtensor's devices. `-cell` after one runs the function's bare body."""
    if contender.endswith("-cell"):
        return _as_cell(contender.removesuffix("-cell"), function, arguments)
    others = {"numpy": lambda f, args: partial(f, *args), "jax": _jax, "numba": _numba, "torch": _torch}
    return others.get(contender, partial(_nbtensor, contender))(function, arguments)


def _nbtensor(device, function, arguments):
    import nbtensor

    return partial(nbtensor.jit(function, device=device, strict=True), *arguments)


def _as_cell(device, function, arguments):
    """In a cell every intermediate has a name that outlives it, so each must be stored."""
    from IPython.core.interactiveshell import InteractiveShell

    *statements, last = ast.parse(inspect.getsource(function)).body[0].body
    cell = "\n".join([*map(ast.unparse, statements), f"result = {ast.unparse(last.value)}"])
    shell = InteractiveShell.instance()
    shell.push({name: value for name, value in function.__globals__.items() if not name.startswith("_")})
    inputs = dict(zip(inspect.signature(function).parameters, arguments, strict=True))
    if device != "numpy":
        shell.run_line_magic("load_ext", "nbtensor")
        cell = f"%%uop --quiet --strict --device {device}\n{cell}"

    def run():
        shell.user_ns.update(inputs)  # the cell may have given their names to other arrays
        shell.run_cell(cell).raise_error()
        return shell.user_ns.pop("result")

    return run


def _jax(function, arguments):
    """The same source with `jax.numpy` as `np`. Moving arrays into JAX and out again is not timed."""
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled = jax.jit(_rebound(function, lambda helper: helper, np=jax.numpy, store_slices=True))
    placed = jax.block_until_ready(jax.device_put(arguments))
    return lambda: jax.block_until_ready(compiled(*placed))


def _numba(function, arguments):
    import numba

    return partial(_rebound(function, numba.njit(parallel=True)), *arguments)


def _torch(function, arguments):
    import torch

    return partial(torch.compile(function), *arguments)


def _rebound(function, decorate, *, store_slices=False, **replacements):
    """A copy of the function in which it and the functions of its module are decorated, and some globals replaced."""
    namespace = function.__globals__ | replacements
    for name, value in function.__globals__.items():
        if isinstance(value, types.FunctionType) and value.__module__ == function.__module__:
            namespace[name] = decorate(types.FunctionType(value.__code__, namespace, name, value.__defaults__))
    if store_slices:
        definition = _SlicesAsUpdates().visit(ast.parse(inspect.getsource(function)))
        definition.body[0].decorator_list = []
        exec(ast.unparse(definition), namespace)
    return namespace[function.__name__]


class _SlicesAsUpdates(ast.NodeTransformer):
    """JAX's arrays never change, so its users write `u[i] = v` as `u = u.at[i].set(v)`."""

    def visit_Assign(self, node):
        if not isinstance(target := node.targets[0], ast.Subscript):
            return node
        array, index = ast.unparse(target.value), ast.unparse(target).removeprefix(ast.unparse(target.value))
        return ast.parse(f"{array} = {array}.at{index}.set({ast.unparse(node.value)})").body[0]
