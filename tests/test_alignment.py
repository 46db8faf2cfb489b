"""Rows are matched with XNNPACK's nodes, whichever of them it merges."""

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis.alignment import align
from orchestrator.formats.operation import Convolution, Operation, Tensor

NAMES = {
    "add": "Add (ND) #1",
    "clamp": "Clamp (NC) #1",
    "constant_pad": "Constant Pad (ND, X32) #1",
    "convolution": "Convolution (NHWC, F32) IGEMM #1",
    "copy": "Copy (NC, X32) #1",
    "fully_connected": "Fully Connected (NC, PF32) GEMM #1",
    "static_reshape": "Static Reshape (NC) #1",
    "transpose": "Transpose (ND, X32) #1",
}


def chain(*kinds, window=9):
    """Each node reads the one before it, and no two shapes are alike."""
    tensors = [Tensor(shape=(size,), bits=32, is_float=True, is_constant=False) for size in range(len(kinds) + 1)]
    return [
        Operation(
            kind=kind,
            inputs=(tensors[at],),
            outputs=(tensors[at + 1],),
            macs=1 if kind in ("convolution", "fully_connected") else None,
            convolution=Convolution(window=window, groups=1, inputs=1) if kind == "convolution" else None,
        )
        for at, kind in enumerate(kinds)
    ]


def rows(*kinds):
    return [NAMES[kind] for kind in kinds]


def test_a_row_holds_the_nodes_that_were_merged_into_it():
    pad, convolution, clamp, first, second = nodes = chain(
        "constant_pad", "convolution", "clamp", "static_reshape", "static_reshape"
    )
    matches = align(nodes, rows("convolution", "static_reshape"))
    assert [(match.nodes, match.merged) for match in matches] == [((convolution,), (pad, clamp)), ((second,), (first,))]


def test_a_row_that_may_be_either_of_two_nodes_names_both():
    nodes = chain("copy", "copy", "add")
    assert [match.nodes for match in align(nodes, rows("copy", "add"))] == [tuple(nodes[:2]), (nodes[2],)]


def test_only_a_1x1_convolution_runs_as_a_matrix_product():
    assert align(chain("convolution", window=1), rows("fully_connected"))
    assert align(chain("convolution", window=9), rows("fully_connected")) is None


def test_the_rows_of_another_graph_are_not_matched():
    nodes = chain("convolution", "add", "convolution")
    assert align(nodes, rows("convolution", "add")) is None
    assert align(nodes, rows("convolution", "convolution", "add")) is None


def test_a_row_that_packs_belongs_to_the_product_after_it():
    nodes = chain("add", "fully_connected")
    _, packing, product = align(nodes, [NAMES["add"], "Pack LH (X32) #1", NAMES["fully_connected"]])
    assert (packing.nodes, packing.packs, product.packs) == ((nodes[1],), True, False)


@given(st.lists(st.tuples(st.sampled_from(sorted(NAMES)), st.booleans()), min_size=1, max_size=30))
def test_whatever_is_merged_each_row_names_its_own_node(drawn):
    nodes = chain("add", *(kind for kind, _ in drawn), "add")
    kept = [nodes[0]]
    for node, after, (_, merges) in zip(nodes[1:], nodes[2:], drawn, strict=False):
        pair = (node.kind, after.kind)
        may_merge = node.kind in ("clamp", "copy") or pair in (("static_reshape",) * 2, ("constant_pad", "convolution"))
        if not (merges and may_merge):
            kept.append(node)
    kept.append(nodes[-1])
    for node, match in zip(kept, align(nodes, rows(*(node.kind for node in kept))), strict=True):
        assert node in match.nodes and not set(match.merged) & set(kept)
        assert not node.macs or match.nodes == (node,)
