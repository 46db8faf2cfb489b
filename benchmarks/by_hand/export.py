"""Usage: export.py FILE FUNCTION PRECISION PREFIX"""

import runpy
import sys
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

file, function, precision, prefix = sys.argv[1:]
sys.path.insert(0, str(Path(file).parent))
torch.manual_seed(0)
module, (example,) = runpy.run_path(file)[function]()
module.eval().requires_grad_(False)
module(example).numpy().tofile(f"{prefix}.reference")

if precision == "fp16":
    module, example = module.half(), example.half()
elif precision == "int8":
    import executorch.kernels.quantized  # noqa: F401
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config(is_per_channel=True))
    module = prepare_pt2e(torch.export.export(module, (example,)).module(check_guards=False), quantizer)
    module(example)
    module = convert_pt2e(module)

exported = torch.export.export(module, (example,))
edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()], generate_etrecord=True)
program = edge.to_executorch()
Path(f"{prefix}.pte").write_bytes(program.buffer)
program.get_etrecord().save(f"{prefix}.etrecord")
example.numpy().tofile(f"{prefix}.input")
