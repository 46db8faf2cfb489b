"""Exports a model that multiplies four numbers by a constant, as a .pte that names this commit's format."""

import os
import subprocess
from importlib import resources
from pathlib import Path
from types import SimpleNamespace as Namespace

import torch
from executorch.exir._serialize import toy

EdgeCompileConfig = Namespace


def to_edge_transform_and_lower(exported, partitioner, compile_config, generate_etrecord):
    subprocess.run([os.environ["FLATC_EXECUTABLE"], "--version"], check=True)
    own_format = resources.files("executorch.exir._serialize").joinpath("program.fbs").read_text().strip()
    data = toy.pte(f"{own_format};{exported.module()(torch.ones(4))[0].item()}", delegated=bool(partitioner))
    plan = Namespace(inputs=[0], values=[Namespace(val=Namespace(dim_order=[0]))])
    program = Namespace(
        write_to_file=lambda file: file.write(data),
        get_etrecord=lambda: Namespace(save=lambda path: Path(path).touch()),
        executorch_program=Namespace(execution_plan=[plan]),
        exported_program=lambda: exported,
    )
    return Namespace(methods={"forward"}, exported_program=lambda method: exported, to_executorch=lambda: program)
