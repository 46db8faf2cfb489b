"""Passes over the Edge graph. The outputs are still compared with the eager model's, so a wrong pass fails its cell."""

from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass


class SquareByMultiplying(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op == ops.edge.aten.pow.Tensor_Scalar and args[1] == 2:
            return super().call_operator(ops.edge.aten.mul.Tensor, (args[0], args[0]), {}, meta)
        return super().call_operator(op, args, kwargs, meta)


class SineBySmallAngles(ExportPass):
    """Wrong on purpose, for debug.yaml: it replaces sin with tanh, which is close only near zero."""

    def call_operator(self, op, args, kwargs, meta):
        return super().call_operator(
            ops.edge.aten.tanh.default if op == ops.edge.aten.sin.default else op, args, kwargs, meta
        )
