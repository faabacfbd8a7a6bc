"""How each contender runs a program. A *form* is the program as a peer's users would write it.

A form takes the set-up's variables by name, or a workload's arguments. It gives its results in a dict, each under the
expression that the plain cell would give it by. Imports are late, so that no process loads two contenders.
"""

import ast
import importlib
import inspect
import os
import types
from functools import partial

import numpy as np

PEERS = ("numba", "numba-parallel", "jax", "torch")
_RESULTS = np.ndarray | np.number | float | int


def runner_for(contender, name, program, shell):
    """Gives what to time, which is called with no arguments after the set-up. None if the contender has no form.

    A contender is `numpy`, a peer or one of nbtensor's devices.
    """
    if contender not in PEERS:
        return _cell(contender, program.cell, shell)
    return (call := _call(contender, name, program, shell.user_ns)) and partial(_as_cell, call, shell)


def _as_cell(call, shell):
    """A peer's users, too, run a cell."""
    shell.user_ns["peer"] = call
    shell.run_cell("results = peer()").raise_error()
    return shell.user_ns["results"]


def _call(contender, name, program, variables):
    if program.function is None:
        form = _form(contender, name.replace("-", "_"))
        return form and (lambda: form(*(variables[each] for each in inspect.signature(form).parameters)))
    if contender == "jax":
        call = _jax(program.function, variables["args"])
    elif contender == "torch":
        call = partial(importlib.import_module("torch").compile(program.function), *variables["args"])
    elif form := _form(contender, program.function.__name__):
        call = partial(form, *variables["args"])
    else:
        return None
    return lambda: {"result": call()}


def _cell(device, cell, shell):
    if device != "numpy":
        shell.run_line_magic("load_ext", "nbtensor")
        cell = f"%%uop --quiet{'' if device == 'cpu' else f' --device {device}'}\n{cell}"

    def run():
        shell.run_cell(cell).raise_error()
        made = (each for each in shell.user_ns.items() if not each[0].startswith("_"))
        return {name: value for name, value in made if isinstance(value, _RESULTS) or name == "result"}

    return run


def _form(peer, name):
    if peer == "torch":
        return None
    os.environ["BENCHMARK_NUMBA_PARALLEL"] = "yes" if peer == "numba-parallel" else ""
    return getattr(importlib.import_module(f"benchmarks.{peer.partition('-')[0]}_forms"), name, None)


def _jax(function, arguments):
    """The same source with `jax.numpy` as `np`. Moving arrays into JAX and out again is not timed."""
    import jax

    jax.config.update("jax_enable_x64", True)
    namespace = module_with(function, np=jax.numpy)
    for value in function.__globals__.values():
        if isinstance(value, types.FunctionType) and value.__module__ == function.__module__:
            definition = _SlicesAsUpdates().visit(ast.parse(inspect.getsource(value)))
            definition.body[0].decorator_list = []
            exec(ast.unparse(definition), namespace)
    compiled, placed = jax.jit(namespace[function.__name__]), jax.block_until_ready(jax.device_put(arguments))
    return lambda: jax.block_until_ready(compiled(*placed))


def module_with(function, **replacements):
    """The globals of a copy of the function's module, in which some are replaced."""
    namespace = function.__globals__ | replacements
    for name, value in function.__globals__.items():
        if isinstance(value, types.FunctionType) and value.__module__ == function.__module__:
            namespace[name] = types.FunctionType(value.__code__, namespace, name, value.__defaults__)
    return namespace


class _SlicesAsUpdates(ast.NodeTransformer):
    """JAX's arrays never change, so its users write `u[i] = v` as `u = u.at[i].set(v)`."""

    def visit_Assign(self, node):
        return self._update(node, node.targets[0], "set")

    def visit_AugAssign(self, node):
        methods = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
        return self._update(node, node.target, methods[type(node.op)])

    def _update(self, node, target, method):
        if not isinstance(target, ast.Subscript):
            return node
        array, index = ast.unparse(target.value), ast.unparse(target).removeprefix(ast.unparse(target.value))
        return ast.parse(f"{array} = {array}.at{index}.{method}({ast.unparse(node.value)})").body[0]
