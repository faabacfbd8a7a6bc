import numpy as np
import pytest

from nbtensor import Group, Ops, UOp
from nbtensor.ir.rewrite import RewriteError, rewrite, rule, traced
from nbtensor.ir.trace import recording
from nbtensor.ir.verify import Stage, VerificationError, verify

x = UOp.buffer(0, 6, np.float32)


def test_equal_expressions_are_one_object_but_the_two_zeros_differ():
    assert (x * 2 + 1) is (x * 2 + 1)
    assert UOp.const(0.0, np.float64) is not UOp.const(-0.0, np.float64)
    assert UOp.const(np.nan, np.float64) is UOp.const(np.nan, np.float64)


def test_a_node_cannot_be_changed_or_tested_for_truth():
    with pytest.raises(AttributeError, match="replace"):
        x.arg = 3
    with pytest.raises(TypeError, match="where"):
        bool(x < 1)


def test_movement_gives_numpy_shapes():
    moved = x.reshape((2, 3)).permute((1, 0)).pad([(1, 1), (0, 2)]).shrink([(1, 4), (0, 1)]).expand((7, 3, 5))
    assert moved.shape == (7, 3, 5)
    assert moved.reduce_axis(Ops.ADD, [0, 2]).shape == (1, 3, 1)


def test_bounds_widen_to_the_type_where_a_result_may_wrap():
    small = UOp.variable(0, np.uint8, (0, 100))
    assert ((small + 5).lowest, (small + 5).highest) == (5, 105)
    assert ((small * 3).lowest, (small * 3).highest) == (0, 255)


def test_the_printed_form_names_each_node_once():
    assert str(x * x + 1).splitlines()[1:] == ["%1 = MUL %0, %0 : float32[6]", "%2 = ADD %1, 1.0 : float32[6]"]


def test_the_first_88_ops_keep_their_order():
    assert (next(iter(Ops)), list(Ops)[87]) == (Ops.DEFINE_GLOBAL, Ops.PTRCAT)


def test_groups_keep_their_order_in_set_functions():
    assert Group.union(Group.reduce, Group.idempotent) == (Ops.ADD, Ops.MUL, Ops.MAX, Ops.OR, Ops.AND)
    assert Group.without(Group.associative, Group.idempotent) == (Ops.ADD, Ops.MUL)
    assert Group.is_alu(Ops.WHERE) and not Group.is_alu(Ops.CAST) and Group.mem(Ops.CAST, Group.elementwise)


@rule(Ops.NEG)
def cancel_negations(node):
    """Two negations cancel."""
    return node.src[0].src[0] if node.src[0].op is Ops.NEG else None


def test_rewriting_a_deep_graph_records_each_firing_by_name():
    deep = x
    for _ in range(5000):
        deep = -deep
    with recording() as trace:
        assert traced(deep, lambda graph: rewrite(graph, [cancel_negations]), "cancel") is x
    assert {(firing.rule, firing.explanation) for firing in trace.rewrites[0].firings} == {
        ("cancel_negations", "Two negations cancel.")
    }


def test_rules_that_never_rest_are_stopped():
    with pytest.raises(RewriteError):
        rewrite(x + 1, [rule(Ops.ADD)(lambda node: node.with_src(node.src[::-1]))])


def test_a_rule_that_raises_leaves_its_mark_in_the_trace():
    with recording() as trace, pytest.raises(ZeroDivisionError):
        traced(-x, lambda graph: rewrite(graph, [rule(Ops.NEG)(lambda node: 1 / 0)]))
    assert trace.rewrites[0].firings[0].after.op is Ops.REWRITE_ERROR


@pytest.mark.parametrize(
    ("graph", "stage", "complaint"),
    [
        (x + x.cast(np.float64), Stage.TENSOR, "mixes"),
        (x.reshape((4,)), Stage.TENSOR, "number of elements"),
        (x.shrink([(2, 9)]), Stage.TENSOR, "outside"),
        (x & x, Stage.TENSOR, "not defined"),
        (x, Stage.KERNEL, "not allowed"),
        (UOp.sink(UOp.range("i", 3)), Stage.KERNEL, "leaves loops open: i"),
        (UOp(Ops.LINEAR, src=[UOp.const(1) + 2]), Stage.PROGRAM, "no value"),
    ],
)
def test_the_verifier_says_what_is_wrong(graph, stage, complaint):
    with pytest.raises(VerificationError, match=complaint):
        verify(graph, stage)
