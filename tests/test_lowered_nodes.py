"""The source of a node that lowering made anew, and so left without a debug handle."""

import json
import zipfile

import pytest

from orchestrator.analysis import attribution
from orchestrator.formats import etrecord
from orchestrator.formats.instructions import Instruction, Method
from orchestrator.formats.operation import Operation, Tensor
from orchestrator.results import Operator

NORM = "_native_batch_norm_legit_no_training"


def tensor(size):
    return Tensor(shape=(size,), bits=32, is_float=True, is_constant=False)


@pytest.fixture
def rows(tmp_path):
    """`written` has each node's line, operator, size and input. The line is its handle too. `lowered` is the .pte's."""

    def attributed(written, lowered):
        nodes = [
            {
                "target": f"torch.ops.aten.{kind}.default",
                "inputs": [{"arg": {"as_tensor": {"name": f"t{source}"}}}],
                "outputs": [{"as_tensor": {"name": f"t{index}"}}],
                "metadata": {"debug_handle": line, "stack_trace": f'File "/model/net.py", line {line}, in forward'},
            }
            for index, (line, kind, _, source) in enumerate(written)
        ]
        sizes = {f"t{index}": {"sizes": [{"as_int": size}]} for index, (_, _, size, _) in enumerate(written)}
        members = {
            "edge_dialect_exported_program": {"graph_module": {"graph": {"nodes": nodes, "tensor_values": sizes}}},
            "debug_handle_map": {"forward": {"0": [line for line, *_ in written]}},
            "delegate_map": {"forward": {"0": {"name": "XnnpackBackend"}}},
        }
        with zipfile.ZipFile(tmp_path / "record", "w") as archive:
            for name, member in members.items():
                archive.writestr(name, json.dumps(member))
        graph = tuple(
            Operation(kind=kind, inputs=(tensor(1),), outputs=(tensor(size),), macs=1, handle=handle)
            for kind, size, handle in lowered
        )
        call = Instruction(Operation(kind="XnnpackBackend", inputs=(), outputs=()), is_delegate=True, nodes=graph)
        method = Method("forward", {0: call}, is_dynamic=False, has_branches=False)
        operators = [Operator(name=node.kind, category="Other", cost=1, delegated=True) for node in graph]
        record = etrecord.parse(tmp_path / "record")["forward"]
        found = attribution.attribute(method, record, operators, [0] * len(graph))
        return [[origin.source for origin in row.operator.origins] or row.operator.source for row in found]

    return attributed


@pytest.mark.parametrize("size", [8, 6])
def test_a_norm_that_could_not_be_folded_keeps_its_own_line(rows, size):
    written = [(1, NORM, 8, "input"), (2, "convolution", size, 0), (3, NORM, size, 1)]
    lowered = [("convolution", 8, None), ("convolution", size, 2), ("convolution", size, None)]
    assert rows(written, lowered) == ["net.py:1", "net.py:2", "net.py:3"]
    assert rows(written, lowered[:2]) == ["net.py:1", ["net.py:2", "net.py:3"]]


def test_no_convolution_claims_a_norm_when_only_one_of_two_was_folded(rows):
    written = [(1, "convolution", 8, "input"), (2, NORM, 8, 0), (3, "convolution", 8, 1), (4, NORM, 8, 2)]
    lowered = [("convolution", 8, 1), ("convolution", 8, None), ("convolution", 8, 3)]
    assert rows(written, lowered) == ["net.py:1", ["net.py:2", "net.py:4"], "net.py:3"]


def test_linear_layers_are_told_apart_though_their_weights_are_turned_in_another_order(rows):
    written = [(2, "permute_copy", 64, "b"), (1, "permute_copy", 64, "a"), (1, "addmm", 8, "x"), (2, "addmm", 8, 2)]
    written += [(3, "bmm", 8, 3)]
    lowered = [("fully_connected", 8, None), ("fully_connected", 8, None), ("batch_matrix_multiply", 8, 3)]
    assert rows(written, lowered) == ["net.py:1", "net.py:2", "net.py:3"]


def test_more_rows_than_nodes_get_no_line(rows):
    assert rows([(1, "addmm", 8, "x")], [("fully_connected", 8, None)] * 2) == [None, None]
