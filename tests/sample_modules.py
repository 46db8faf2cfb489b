"""Results whose rows have modules and lines: a small transformer, with SME2 off and on."""

import dataclasses
import json

from orchestrator.analysis import comparison, modules, operators
from orchestrator.report import margins
from orchestrator.results import Artifact, Hint, Operator, Origin, Results
from tests import sample_results
from tests.sample_results import SCRIPT, SME2

SOURCE = f"""\
import torch


class Block(torch.nn.Module):
    def __init__(self):
        self.far_from_any_cost = 1
        self.fc1 = torch.nn.Linear(64, 256)
        self.fc2 = torch.nn.Linear(256, 64)

    def forward(self, x, mask):
        x = x + self.attention(x, mask)
        secret_sauce = self.fc1(x).relu()  # </script>{SCRIPT}
        return self.fc2(secret_sauce)
"""


def row(name, cost, module=None, op=None, line=None, **more):
    source = line and f"net.py:{line}"
    category = operators.category(name)
    return Operator(
        name=name, category=category, cost=cost, delegated=True, module=module, op=op, source=source, **more
    )


def layer(number, attention=100, fc1=400, fc2=200, **more):
    return [
        row("expand_copy.out", attention, f"blocks.{number}.attention", "aten::expand", 11),
        row("Fully Connected (NC, F32) GEMM #1", fc1, f"blocks.{number}.fc1", "aten::linear", 12, **more),
        row("Fully Connected (NC, F32) GEMM #2", fc2, f"blocks.{number}.fc2", "aten::linear", 13),
    ]


def cell(experiment, *layers, unit="instructions", kind="emulated", **facts):
    rows = (*(each for rows in layers for each in rows), row(operators.RUNTIME_OVERHEAD, 100))
    made = sample_results.costed("net", experiment, {}, unit, kind, total=sum(each.cost for each in rows), **facts)
    return dataclasses.replace(made, operators=rows, modules=modules.by_module(rows))


def hint(message, share, module="blocks.*.attention"):
    return Hint(kind="copies", message=message, remedy="Mend it.", module=module, source="net.py:11", share=share)


def attributed(folder):
    (folder / f"net{margins.SUFFIX}").write_text(json.dumps({"net.py": SOURCE}))
    facts = {"pte": Artifact(path=str(folder / "net.pte"), sha256="ab" * 32, size=52_000), "max_error": 1e-6}
    either = tuple(Origin(op=f"aten::{op}", module=f"head.{op}", source="net.py:13") for op in ("add", "mul"))
    head = [
        row("Transpose (ND, X32) #1", 60, SCRIPT, "aten::conv2d", 13, attribution="added"),
        row("Add (ND) #1", 40, line=13, attribution="uncertain", origins=either),
    ]
    off = cell("off", *(layer(n, fc1=1600) for n in range(4)), head, hints=(hint("Of a baseline.", 0.9),), **facts)
    hints = tuple(hint(f"Hint {n}: {SCRIPT}", 0.2 / n, f"place{n}") for n in (1, 2, 3, 4))
    layers = (layer(n, kernels=(SME2,), macs=16_384) for n in range(4))
    on = cell("on", *layers, head, hints=hints, kernels=(SME2,), **facts)
    cells = tuple(dataclasses.replace(each, directory=str(folder / each.experiment)) for each in (off, on))
    return Results(
        cells=cells,
        comparisons=(comparison.compare(*cells, [{"SME2": False}, {"SME2": True}]),),
        steps=(),
        directory=str(folder),
        project_commit="c0ffee" + "0" * 34,
        project_dirty=True,
    )
