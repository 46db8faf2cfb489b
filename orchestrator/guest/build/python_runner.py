#!/usr/bin/env python3
"""A wheel's Python runtime, with the flags, output files and timing lines of `executor_runner`."""

from __future__ import annotations

import argparse
import json
import struct
import sys
import time
from pathlib import Path
from typing import Any

import torch
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime

_SCALARS = {"int": "<q", "float": "<d", "bool": "<?"}


def _input(declared: dict[str, Any], data: bytes | None) -> Any:
    """From raw bytes in the program's own layout, or all ones."""
    if declared["kind"] in _SCALARS:
        one = {"int": 1, "float": 1.0, "bool": True}[declared["kind"]]
        return one if data is None else struct.unpack(_SCALARS[declared["kind"]], data)[0]
    if declared["kind"] != "tensor":
        return (data or b"").decode() if declared["kind"] == "string" else None
    order, dtype = declared["dim_order"], getattr(torch, declared["dtype"])
    shape = [declared["shape"][axis] for axis in order]
    flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.ones(shape, dtype=dtype)
    return flat.reshape(shape).permute([order.index(axis) for axis in range(len(order))])


def _resized(declared: dict[str, Any], shape: str) -> dict[str, Any]:
    return declared | {"shape": [*map(int, shape.split("x"))]} if shape else declared


def _output(declared: dict[str, Any], value: Any) -> bytes | None:
    if isinstance(value, torch.Tensor):
        flat = value.permute(declared["dim_order"]).contiguous().reshape(-1)
        return bytes(flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes())
    return struct.pack(_SCALARS[declared["kind"]], value) if declared["kind"] in _SCALARS else None


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("model_path", "inputs", "input_shapes", "output_file", "signature", "data_path", "earlier_calls"):
        parser.add_argument(f"--{name}", default="")
    for name in ("num_executions", "cpu_threads"):
        parser.add_argument(f"--{name}", type=int, default=1)
    parser.add_argument("--method_name")
    flags = parser.parse_args()
    methods = {method["name"]: method for method in json.loads(Path(flags.signature).read_text())}
    signature = methods[flags.method_name or next(iter(methods))]
    import executorch.kernels.quantized  # noqa: F401 - It registers its kernels with the runtime, loaded above.

    portable_lib._unsafe_reset_threadpool(flags.cpu_threads)
    weights = {"data_path": flags.data_path} if flags.data_path else {}
    program = Runtime.get().load_program(flags.model_path, **weights)
    earlier = [methods[name] for name in flags.earlier_calls.split(",") if name]
    loaded = {call["name"]: program.load_method(call["name"]) for call in (*earlier, signature)}
    # Each call takes the next of the files and of the shapes.
    files = (Path(name).read_bytes() for name in flags.inputs.split(",") if name)
    shapes = iter(flags.input_shapes.split(","))

    def inputs_of(call: dict[str, Any]) -> list[tuple[dict[str, Any], bytes | None]]:
        return [(_resized(declared, next(shapes, "")), next(files, None)) for declared in call["inputs"]]

    for call in earlier:
        loaded[call["name"]].execute([_input(*given) for given in inputs_of(call)])
    method, own, outputs = loaded[signature["name"]], inputs_of(signature), []
    for count in range(1, flags.num_executions + 1):
        inputs = [_input(*given) for given in own]
        started = time.perf_counter()
        outputs = method.execute(inputs)
        print(
            f"Iteration {count} of {flags.num_executions}: {(time.perf_counter() - started) * 1e3:f} ms",
            file=sys.stderr,
        )
    for index, each in enumerate(zip(signature["outputs"], outputs, strict=True) if flags.output_file else ()):
        if (data := _output(*each)) is not None:
            Path(f"{flags.output_file}-{index}.bin").write_bytes(data)


if __name__ == "__main__":
    main()
