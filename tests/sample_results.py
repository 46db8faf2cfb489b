"""Results with one cell of each kind that a report must show, and names that would do harm as anything but text."""

import dataclasses
import random
import statistics

from orchestrator.analysis import comparison, operators
from orchestrator.results import (
    Artifact,
    CellResult,
    Comparison,
    Conditions,
    Cost,
    Device,
    Operator,
    Results,
    Runner,
    StepResult,
)

SCRIPT = "<script>window.ran=1<\\script><img src=x onerror=window.ran=1>"
FORMULA = "=SUM(1,2) | *a* `b` [c](d) \"e\" 'f' $(g) &amp;"
REASON = "it said </pre></script><script>window.ran=1</script> \x1b[2J\x00\ud800 ]]>\n# and more"
PHONE = Device(kind="adb", name="Pixel 11", system="Android 17", machine="aarch64", sme2=True, identity={"soc": "G6"})
SME2, NEON = "xnn_pf32_gemm_minmax_ukernel_32x32__neonsme2", "xnn_f32_gemm_minmax_ukernel_6x8__neonfma"


def cell(model, experiment, status="passed", **facts):
    names = {"revision": "v1.5.1", "commit": "3b" * 20, "model": model, "export": "fp32", "experiment": experiment}
    facts.setdefault("check", "full" if status == "passed" else "none")
    return CellResult(id=f"v1.5.1/{model}/fp32/{experiment}/t1", **names, threads=1, status=status, **facts)


def costed(model, experiment, rows, unit="ms", kind="measured", cached=False, total=None, **facts):
    """Its median is the sum of `rows`. Measured samples are spread evenly about it."""
    total, chance = total or sum(rows.values()), random.Random(experiment)
    offsets = [abs(chance.gauss(0, total / 25)) for _ in range(50 if kind == "measured" else 0)]
    samples = (total, *(total + sign * offset for offset in offsets for sign in (1, -1)))
    medians = tuple(statistics.median(samples[start::5]) for start in range(min(5, len(samples))))
    extra = {"p90": total * 1.05, "first": total * 2, "load": 77.125} if kind == "measured" else {}
    return cell(
        model,
        experiment,
        cost=Cost(unit=unit, kind=kind, median=total, samples=samples, process_medians=medians, cached=cached, **extra),
        operators=tuple(
            Operator(name=name, category=operators.category(name), cost=cost, delegated=True)
            for name, cost in rows.items()
        ),
        **facts,
    )


def compared(baseline, candidate, interval, notes=()):
    return Comparison(
        baseline=baseline.id,
        candidate=candidate.id,
        ratio=baseline.cost.median / candidate.cost.median,
        interval=interval,
        verdict=comparison.verdict(interval),
        differences=("SME2",),
        notes=notes,
        operators=tuple(comparison.match(baseline.operators, candidate.operators)),
    )


def varied(folder):
    log = folder / "run.log"
    log.write_bytes(b"the first line\n" + b"filler\n" * 9000 + b"\x1b[31m```\xff\x07</pre><b>the last line\n")
    runner = Runner(
        preset="android-arm64-v9a",
        commit="3b" * 20,
        sha256="cd" * 32,
        size=9_000_000,
        image="",
        path="runner",
        route="source",
        sealed=False,
        stripped_size=3_000_000,
        toolchain={"ndk": "r28c"},
    )
    on_phone = {
        "device": PHONE,
        "target": "adb",
        "runner": runner,
        "peak_memory": 48_000_000,
        "max_error": 1e-6,
        "pte": Artifact(path="net.pte", sha256="ab" * 32, size=52_000),
        "uncommitted": ("kernels/add.cpp",),
        "conditions": (Conditions(celsius=31.5, megahertz=3100), Conditions(celsius=38, waited_seconds=12)),
    }
    off = costed("net", "off", {"Convolution (NHWC, F32) IGEMM #1": 1200, "Softmax (NC, F32) #1": 100}, **on_phone)
    on = costed(
        "net",
        "on",
        {"Convolution (NHWC, PF32) IGEMM #1": 200, "Pack LH (X32) #1": 9, "Softmax (NC, F32) #1": 91},
        **on_phone,
    )
    before = costed(SCRIPT, FORMULA, {FORMULA: 900, SCRIPT: 100}, "instructions", "emulated", True, notes=(SCRIPT,))
    after = costed(SCRIPT, "after", {FORMULA: 1900, SCRIPT: 100}, "instructions", "emulated")
    cells = (
        *(off, on, before, after),
        cell("net", "trace-off", mode="xnntrace", kernels=(NEON,)),
        cell("net", "trace-on", mode="xnntrace", kernels=(SME2, SCRIPT)),
        cell("net", "untimed", runner=runner),
        costed("net", "npu", {}, "cycles", "estimated", total=4321),
        cell(FORMULA, "on", "failed", reason=REASON, remedy="Mend the model.", log=str(log)),
        cell("net", "board", "error", reason="the link dropped", log=str(folder / "absent.log")),
        cell("net", "mac", "skipped", reason="this is no Mac"),
    )
    return Results(
        cells=tuple(dataclasses.replace(each, directory=str(folder / str(at))) for at, each in enumerate(cells)),
        comparisons=(compared(off, on, (3.9, 4.8)), compared(before, after, None, ("The sides are confounded.",))),
        steps=(StepResult(kind="export", key="ef" * 32, label=SCRIPT, cached=True, seconds=1.5),),
        directory=str(folder),
    )
