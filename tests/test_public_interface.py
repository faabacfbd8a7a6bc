"""What users may rely on. All of this keeps working in every release; whatever is not here is private."""

import inspect
import pkgutil

import numpy as np
import pytest

import nbtensor
from nbtensor import Group, Ops, UOp
from nbtensor_magics import flags
from nbtensor_magics.command import parser
from tests import notebook

VALUE = ""  # a name that users read, or catch, and do not call

MODULES = {
    "nbtensor": {
        "FallbackError Group Ops Run math ovl random uops": VALUE,
        "UOp": "(op, dtype=void, src=(), arg=None, tag=None)",
        "jit": "(function=None, /, *, device=None, strict=False, schedule=None)",
        "devices last_run": "()",
        "grad value_and_grad jacobian hessian": "(f, argnums=0, has_aux=False)",
        "custom_gradient": "(f, rule)",
        "detach": "(x)",
    },
    "nbtensor.math": {
        "absf ceil floor trunc round roundeven exp exp2 expm1 log log2 log10 log1p erf erfc sqrt rsqrt cbrt "
        "sin cos sincos tan asin acos atan sinh cosh tanh asinh acosh atanh "
        "isfinite isinf isnan isnormal": "(operand, *, fastmath=None)",
        "atan2 copysign fpowi powf": "(lhs, rhs, *, fastmath=None)",
        "clampf": "(value, min, max, *, fastmath=None)",
        "fma": "(a, b, c, *, fastmath=None)",
        "absi ctlz cttz ctpop": "(operand)",
        "ipowi": "(lhs, rhs)",
        "matmul_axpby": "(lhs, rhs, out, alpha, beta)",
    },
    "nbtensor.random": {
        "uniform": "(seed, shape, dtype=<class 'numpy.float64'>)",
        "normal": "(seed, shape, mean=0, std=1, dtype=<class 'numpy.float64'>)",
        "split": "(seed, count=2)",
        "threefry": "(counter, key)",
    },
    "nbtensor.uops": {
        "VerificationError": VALUE,
        "kernel": "(build)",
        "output": "(shape, dtype)",
        "rule": "(*ops)",
        "use_rules": "(*rules)",
        "rewrite": "(graph, *rules)",
    },
    "nbtensor.ovl": {
        "float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 LocalTensor PositionTensor Variable "
        "cache_directory cuda_enabled logger stdops version": VALUE,
        "DType epsilon max_value min_value": "(dtype)",
        "TensorType ones zeros": "(shape, dtype)",
        "InputTensor OutputTensor": "(tensor_type, io_index)",
        "Scalar": "(expr_code, dtype)",
        "absolute arccos arcsin arctan ceil cos cosh exp floor isfinite isinf isnan log log10 logical_not "
        "sin sinh sqrt tan tanh": "(x)",
        "arctan2 logical_and logical_or maximum minimum power": "(x, y)",
        "cast": "(value, dtype)",
        "variable": "(initial_value, dtype)",
        "arange": "(start, stop=None, step=None)",
        "if_ elif_": "(condition)",
        "else_ clear_op_cache": "()",
        "position_in": "(workgroup_shape)",
        "output": "(*args)",
        "output_like": "(other)",
        "operator": "(forbid_none_valued_constants=True, name=None)",
        "gradient": "(op)",
        "evaluate": "(output_list, target_language=None, opt_level=3)",
        "profile": "(output_list, target_language, profiling_iterations, opt_level)",
        "as_tensorflow": "(tensor_list, opt_level=3)",
    },
    "nbtensor.ovl.stdops": {
        "neg tanh sigmoid add sub mul div mod equal not_equal less less_equal greater greater_equal": "(*tensors)",
        "split": "(arg, split_dim=None, num_split=None)",
        "concat": "(*args, concat_dim=None)",
        "sum": "(terms, axis=None, keepdims=False)",
    },
}
UOP_METHODS = {
    "const": "(value, dtype=index)",
    "range": "(name, extent, kind=<AxisKind.LOOP: 'loop'>)",
    "group": "(effects)",
    "eq ne minimum maximum": "(self, other)",
    "cast bitcast": "(self, dtype)",
    "load sqrt": "(self)",
    "store like": "(self, value)",
    "where": "(self, chosen, otherwise)",
    "math": "(self, name, *others)",
    "reduce": "(self, op, *ranges)",
    "end": "(self, *ranges)",
    "with_src": "(self, src)",
    "toposort": "(self, enter=None)",
    "reshape expand": "(self, shape)",
    "permute": "(self, order)",
    "shrink": "(self, spans)",
    "pad": "(self, widths)",
    "flip": "(self, flipped)",
}
ATTRIBUTES = {
    "run": "device graph kernels fallbacks routines times loops compiles save differences "
    "benchmark sweep roofline comparison tunings",
    "run.graph": "op dtype src arg tag shape",
    "run.kernels[0]": "name lines source render",
    "run.times[0]": "line seconds share ran",
    "run.fallbacks[0]": "line reason",
    "run.differences[0]": "name line absolute ulps agrees",
    "run.benchmark": "ours numpy speedup cell_seconds plain_seconds cell_speedup compile_seconds repaid_after",
    "run.benchmark.ours": "samples median low high",
    "run.sweep[0]": "elements ours numpy",
    "run.roofline": "bytes_per_second flops_per_second kernels",
    "run.roofline.kernels[0]": "name flops bytes seconds",
    "run.comparison": "numpy outcomes",
    "run.comparison.outcomes[0]": "variant timing differences run error",
    "run.tunings[0]": "kernel default best candidates speedup",
    "run.tunings[0].best": "schedule seconds problem",
    "nbtensor.devices()[0]": "name",
}


def one_by_one(table):
    return {name: form for names, form in table.items() for name in names.split()}


def signature(function):
    found = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def public(names):
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("path", MODULES)
def test_each_module_offers_these_names_and_no_others(path):
    module, wanted = pkgutil.resolve_name(path), one_by_one(MODULES[path])
    assert set(dir(module) if module is nbtensor else module.__all__) == wanted.keys()
    assert {name: form and signature(getattr(module, name)) for name, form in wanted.items()} == wanted
    assert all(hasattr(module, name) for name in wanted)


def test_nodes_ops_and_groups():
    wanted = one_by_one(UOP_METHODS)
    assert {name: signature(getattr(UOp, name)) for name in wanted} == wanted
    assert (Ops.DEFINE_GLOBAL, Ops.THREEFRY, Ops.PTRCAT) == (1, 44, 88)
    groups = "unary binary ternary alu broadcastable elementwise irreducible movement commutative associative "
    groups += "idempotent reduce comparison"
    names = {*groups.split(), *(f"is_{name}" for name in groups.split())}
    assert public(vars(Group)) == names | {"defines", "is_define", "all", "mem", "union", "without"}


def test_a_run_and_its_figures():
    cell = "%%uop --quiet --check --bench --compare cpu --tune=0.1\ny = np.unwrap(x * 2 + 1)"
    assert notebook.run(cell, "x = rng.random(5000)").error is None
    run = nbtensor.last_run()
    for expression, names in ATTRIBUTES.items():
        assert set(names.split()) <= set(dir(eval(expression))), expression
    assert public(dir(run)) == set(ATTRIBUTES["run"].split())
    assert public(dir(run.kernels[0])) == set(ATTRIBUTES["run.kernels[0]"].split())
    assert (signature(run.save), signature(run.kernels[0].render)) == ("(path)", "(form='loops')")
    assert all(run.kernels[0].render(form) for form in ("loops", "llvm", "asm", "opencl", "mlir"))


def test_the_magics_and_their_flags():
    magics = notebook.shell().magics_manager.magics
    assert ({"uop", "uop_device"} <= magics["line"].keys(), "uop" in magics["cell"]) == (True, True)
    wanted = "device quiet strict compile check bench schedule tune compare fastmath"
    assert set(flags.FLAGS) == set(wanted.split())
    assert all(f"--{flag}" in magics["cell"]["uop"].__doc__ for flag in flags.FLAGS)
    line = "%uop --quiet --strict --device cpu --fastmath=reassoc,nnan,ninf,nsz,arcp,contract,afn np.arange(3) * 2"
    np.testing.assert_array_equal(notebook.run(line).value, [0, 2, 4])


@pytest.mark.parametrize("line", ["devices", "lab", "lab there", "export a b -o out --to ipynb --no-execute"])
def test_the_commands(line):
    assert parser().parse_args(line.split()).command == line.split()[0]
