"""Rows grouped by module, line and operator."""

from orchestrator.analysis import modules
from orchestrator.analysis.operators import OVERHEAD
from orchestrator.results import Operator, Origin


def row(cost, module=None, category="GEMM", **fields):
    return Operator(name="row", category=category, cost=cost, delegated=True, module=module, **fields)


def one_of(*names):
    return tuple(Origin(op="aten::linear", module=name, source=None) for name in names)


ROWS = [
    row(1, "layer.0.attention", source="a.py:1", op="aten::bmm"),
    row(2, "layer.1.attention", source="a.py:1", op="aten::bmm"),
    row(4, "head.0", source="a.py:2", op="aten::linear"),
    row(8, "layer.0.mlp"),
    row(16, "head.1"),
    row(32, modules.TOP),
    row(64, origins=one_of("layer.1.attention", "layer.1.mlp")),
    row(128, origins=one_of("head.0", "layer.1.mlp")),
    row(256, category=OVERHEAD),
]


def test_a_parent_includes_its_children_and_the_top_level_adds_up():
    tree = modules.by_module(ROWS)
    assert [(module.name, module.cost) for module in tree] == [
        *[("layer", 75), ("layer.0", 9), ("layer.0.attention", 1), ("layer.0.mlp", 8)],
        *[("layer.1", 66), ("layer.1.attention", 2), ("head", 20), ("head.0", 4), ("head.1", 16)],
        *[("(model)", 32), ("(unknown)", 128), ("(overhead)", 256)],
    ]
    assert modules.by_module([row(1), row(2, category=OVERHEAD)]) == ()


def test_repeated_layers_fold_and_the_steps_of_a_sequential_do_not():
    names = modules.fold(map(modules.module_of, ROWS))
    assert (names["layer.1"], names["layer.1.attention"]) == ("layer.*", "layer.*.attention")
    assert (names["layer.0.mlp"], names["head.0"], names["head.1"]) == ("layer.*.mlp", "head.0", "head.1")


def test_lines_and_operators_come_largest_first():
    assert list(modules.by_line(ROWS).items()) == [("a.py:2", 4), ("a.py:1", 3)]
    assert list(modules.by_op(ROWS).items()) == [("aten::linear", 4), ("aten::bmm", 3)]
