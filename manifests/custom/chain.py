"""A small delegate, which runs a chain of elementwise operators in one loop. Its C++ half is chain.cpp."""

from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.dialects._ops import ops

CODES = {ops.edge.aten.sin.default: b"s", ops.edge.aten.neg.default: b"n"}


class ChainBackend(BackendDetails):
    @staticmethod
    def preprocess(program, compile_specs):
        return PreprocessResult(b"".join(CODES[node.target] for node in program.graph.nodes if node.target in CODES))


class ChainPartitioner(Partitioner):
    def partition(self, program):
        tags = {}
        for node in program.graph.nodes:
            if node.target in CODES:
                before = node.args[0]
                goes_on = before.target in CODES and len(before.users) == 1
                tag = node.meta["delegation_tag"] = before.meta["delegation_tag"] if goes_on else f"chain{len(tags)}"
                tags[tag] = DelegationSpec(ChainBackend.__name__, [])
        return PartitionResult(program, tags)
