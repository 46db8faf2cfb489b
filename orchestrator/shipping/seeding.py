"""Makes a shipped model's tests, by running it on seeded inputs as its cell ran.

No case of the export is shipped. Its samples are the user's, and its seeded inputs are made from the model's example,
which may be a real one. Of those, a test knows only each input's rough range.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from orchestrator.analysis import outputs, vectors
from orchestrator.errors import InfrastructureError
from orchestrator.evaluate import output_check, timing
from orchestrator.evaluate.artifacts import Artifacts
from orchestrator.evaluate.cell import CellRun
from orchestrator.formats.pte import Method
from orchestrator.formats.shipment import Test, TestInput, TestOutput
from orchestrator.manifest.extras import Extras
from orchestrator.manifest.models import GivenModel
from orchestrator.manifest.schema import Budgets
from orchestrator.steps.export import Case
from orchestrator.steps.shipped import Call, SeededNode
from orchestrator.store.blobs import Blobs

_BYTES = 850_000  # Of all the tests' files together.
_BYTES_TO_LIST = 600  # One file, in the description, the provenance, its signature and the checksums.
_SEEDS = 2
_MOST_CALLS = 3
_CASES_FOR_A_RANGE = 8

Written = Mapping[int, bytes]


@dataclass
class Tests:
    """`files` are by their names in the folder. `weaknesses` says why the tests prove less than they should."""

    tests: list[Test] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    weaknesses: list[str] = field(default_factory=list)


async def tests_of(cell: CellRun, artifacts: Artifacts) -> Tests:
    """For a cell that has passed. Not every model can take any integers, so a second try leaves those constant."""
    assert cell.model
    if not (cell.setup.has_plain_runner and cell.setup.target.runs_cases):
        return Tests(weaknesses=[f"There is no test, since target {cell.setup.target.kind} takes no such inputs."])
    values = [value for case in cell.model.cases for value in case.method.inputs if value.kind == "tensor"]
    if not all(map(vectors.is_numeric, values)):
        return Tests(weaknesses=["There is no test, since an input is of a type that cannot be seeded."])
    for plain in (False, True):
        calls = list(_calls(cell.model.cases, plain, artifacts.evaluator.inputs.blobs))
        if written := await _run(cell, calls, artifacts):
            return _tests(cell, calls, written)
    return Tests(weaknesses=["There is no test, since the model fails or gives NaN on seeded inputs."])


def _room(methods: Sequence[Method]) -> int:
    """In bytes, for one file."""
    files = sum(len(method.inputs) + len(method.outputs) for method in methods) * (_SEEDS + 1)
    return max(_BYTES // max(files, 1) - _BYTES_TO_LIST, 16)


def _calls(cases: Sequence[Case], plain: bool, blobs: Blobs) -> Iterator[Call]:
    methods = list(dict.fromkeys(case.method for case in cases))
    for method in methods:
        own = [case for case in cases if case.method == method and not case.earlier]
        shapes = _shapes(own)
        seen = [
            [blobs.path(case.inputs[index].sha256).read_bytes() for case in own[:_CASES_FOR_A_RANGE]]
            for index in range(len(method.inputs))
        ]
        for seed in range(_SEEDS):
            patterns = []
            for index, declared in enumerate(method.inputs):
                if declared.kind != "tensor":  # The .pte has its value too, and takes no other.
                    patterns.append(seen[index][0])
                    continue
                count = vectors.period(math.prod(shapes[index]), _room(methods) // vectors.width(declared))
                limits = vectors.rough_range(seen[index], declared)
                if limits == (0, 1) and any(case.padding for case in own):  # Outputs mean nothing where it is padded.
                    limits = (1, 1)
                patterns.append(vectors.seeded(declared, count, limits, (seed, index), plain))
            call = Call(method=method, calls=1, patterns=patterns, shapes=shapes, is_dynamic=bool(own[0].shapes))
            yield call
        if (repeats := max(case.repeats for case in own)) > 1:
            yield dataclasses.replace(call, calls=min(repeats, _MOST_CALLS))


def _shapes(cases: Sequence[Case]) -> list[tuple[int, ...]]:
    """Where they vary: the middle one of the sizes that the manifest has checked, since a sample's are the user's."""
    if not cases[0].shapes:
        return [value.shape for value in cases[0].method.inputs]
    resized = [case for case in cases[1:] if not case.is_scored and case.shapes != cases[0].shapes] or cases[:1]
    by_size = sorted(resized, key=lambda case: sum(blob.size for blob in case.inputs.values()))
    return [tuple(shape) for shape in by_size[len(by_size) // 2].shapes or ()]


async def _run(cell: CellRun, calls: Sequence[Call], artifacts: Artifacts) -> list[Written] | None:
    """Each call's outputs. None if the model cannot take these inputs."""
    assert cell.model and cell.result.pte
    given = GivenModel(Path(cell.result.pte.path), cell.setup.model.assets)
    setup = dataclasses.replace(
        cell.setup,
        cell=dataclasses.replace(cell.setup.cell, export=f"{cell.setup.cell.export}@seeded"),
        model=given,
        export=None,
        extras=Extras(),
        experiment=cell.setup.experiment.model_copy(update={"prompt": None, "budgets": Budgets()}),
        settings=dataclasses.replace(
            cell.setup.settings, runs=1, warmup=0, arguments=tuple(cell.setup.experiment.args)
        ),
    )
    export = cell.plan.export
    node = SeededNode(model=given, weights=(), label=export.label, path=export.path, exported=cell.model, calls=calls)
    plan = dataclasses.replace(
        cell.plan,
        setup=setup,
        folder=cell.plan.folder.with_name(f"{cell.plan.folder.name}_seeded"),
        export=node,
        prompt=None,
        run=setup.target.run_node(setup, node, cell.plan.runner),
        metric=None,
    )
    run = CellRun(plan, artifacts)
    await timing.run_cells([run], artifacts.evaluator.executor, alone=False)
    if run.result.status == "error":
        raise InfrastructureError(f"the tests cannot be made: {run.result.reason}", run.result.remedy or "")
    if run.result.status != "passed":
        return None
    blobs = artifacts.evaluator.inputs.blobs
    written: list[Written] = [
        {
            index: blobs.path(blob.sha256).read_bytes()
            for index, blob in sorted(own.items())
            if vectors.is_numeric(call.method.outputs[index])
        }
        for call, own in zip(calls, run.runs[0].outputs, strict=True)
    ]
    return written if all(map(_is_usable, calls, written)) else None


def _is_usable(call: Call, written: Written) -> bool:
    arrays = (vectors.decoded(data, call.method.outputs[index]) for index, data in written.items())
    return bool(written) and not any(np.isnan(values).any() for values in arrays)


def _tests(cell: CellRun, calls: Sequence[Call], written: Sequence[Written]) -> Tests:
    assert cell.model and cell.setup.export
    precision = output_check.precision_of(cell.setup.export, cell.model)
    room = _room(list(dict.fromkeys(call.method for call in calls)))
    made = Tests()
    for number, (call, answer) in enumerate(zip(calls, written, strict=True)):
        inputs = []
        for index, (pattern, shape) in enumerate(zip(call.patterns, call.shapes, strict=True)):
            inputs.append(TestInput(file=f"tests/{number}/input-{index}.bin", shape=shape))
            made.files[inputs[-1].file] = pattern
        expected = []
        for index, data in answer.items():
            declared = call.method.outputs[index]
            values = vectors.decoded(data, declared)
            step = vectors.step(values.size, room // vectors.width(declared))
            fraction = cell.setup.export.tolerance
            if fraction is None:
                fraction = outputs.default_tolerance(precision, declared, values)
            atol, rtol = vectors.tolerances(values, fraction)
            file = f"tests/{number}/output-{index}.bin"
            expected.append(TestOutput(index=index, file=file, count=values.size, step=step, atol=atol, rtol=rtol))
            made.files[file] = vectors.thinned(data, step, declared)
        made.tests.append(
            Test(method=call.method.name, calls=call.calls, inputs=tuple(inputs), outputs=tuple(expected))
        )
    made.weaknesses += _blind_spots(made, calls, written)
    return made


def _blind_spots(made: Tests, calls: Sequence[Call], written: Sequence[Written]) -> Iterator[str]:
    """A method's first test must fail on the outputs of its second, or a runtime that ignores its inputs would pass."""
    for method in dict.fromkeys(call.method for call in calls if call.method.inputs):
        first = next(number for number, call in enumerate(calls) if call.method == method)
        other = written[first + 1]
        if not any(
            vectors.compare(other[output.index], made.files[output.file], output, method.outputs[output.index])[1]
            for output in made.tests[first].outputs
        ):
            yield f"The tests of {method.name} expect nearly the same outputs, so they cannot show a wrong input."
