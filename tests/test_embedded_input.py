"""What is refused of manifests for microcontrollers, and the readers of their logs and files. No engine is needed."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import workflows
from orchestrator.errors import Failure, InfrastructureError, InputError
from orchestrator.formats import logs, mlia
from orchestrator.imaging.recipes import Package
from orchestrator.manifest import npus
from orchestrator.manifest.document import parse_yaml
from orchestrator.pins.requirements import Download, Requirement
from orchestrator.pins.vendors import Vendors
from orchestrator.sources import zephyr
from orchestrator.store.local import open_store
from tests.mirror import serving
from tests.support import REPO

U55 = "backend: ethos-u, npu: ethos-u55-128"


def plan(project, export, experiment, more=""):
    text = "revisions: v1.5.1\nmodels: {net: 'net.py:build'}\n"
    text += f"exports:\n  e: {{{export}}}\nexperiments:\n  x: {{{experiment}}}\n{more}"
    return workflows.plan(project.manifest(text))


@pytest.mark.parametrize(
    ("export", "experiment", "line", "said"),
    [
        ("backend: ethos-u, npu: ethos-u55-512", "target: vela", 4, "unknown NPU 'ethos-u55-512'"),
        ("backend: ethos-u", "target: vela", 4, "names no NPU"),
        (f"{U55}, memory_mode: Dedicated_Sram", "target: vela", 4, "ethos-u55-128 has no memory mode 'Dedicated_Sram'"),
        (f"{U55}, system_config: Ethos_U85_SYS_DRAM_Mid", "target: vela", 4, "has no system config"),
        (f"{U55}, precision: fp32", "target: vela", 4, "backend 'ethos-u' has no fp32"),
        ("backend: xnnpack, npu: ethos-u55-128", "target: vela", 4, "takes no `npu`"),
        ("backend: tosa", "target: vela", 6, "export 'e' is for tosa, and experiment 'x' takes exports for ethos-u"),
        ("backend: xnnpack", "preset: zephyr, target: fvp", 6, "export 'e' is for xnnpack"),
        (U55, "preset: zephyr, target: vela", 6, "takes no preset"),
        (U55, "target: fvp", 6, "has no 'preset'"),
        (U55, "target: vela, threads: 4", 6, "`threads` does not apply"),
        (U55, "preset: zefyr, target: fvp", 6, "unknown preset 'zefyr'"),
        (U55, "preset: linux-arm64, target: fvp", 6, "which target 'fvp' cannot run"),
        (U55, "preset: arm-baremetal, target: fvp, kconfig: {A: y}", 6, "`kconfig` is for preset zephyr"),
        (U55, "preset: arm-baremetal, target: fvp, cmake: {MEMORY_MODE: Sram_Only}", 6, "follows the export's NPU"),
        (
            U55,
            "preset: zephyr, target: fvp, board: mps4/corstone320/fvp",
            6,
            "ethos-u55-128, and board mps4/corstone320/fvp has an Ethos-U85",
        ),
        (U55, "preset: zephyr, target: qemu-cortex-m", 6, "has no NPU"),
        ("backend: cortex-m, cpu: cortex-m4", "preset: arm-baremetal, target: fvp", 6, "for cortex-m4, and the board"),
        (
            "backend: ethos-u, npu: ethos-u65-256, memory_mode: Dedicated_Sram",
            "preset: zephyr, target: fvp",
            6,
            "sample",
        ),
        (U55, "preset: zephyr, target: fvp, kconfig: {ETHOS_U55_256: y}", 6, "is for CONFIG_ETHOS_U55_256"),
        (U55, "preset: zephyr, target: fvp, board: nrf52dk", 6, "cannot simulate board nrf52dk"),
        (U55, "preset: zephyr, target: none, board: --x", 6, "cannot be a Zephyr board"),
        (U55, "preset: zephyr, target: none, app: nowhere", 6, "nowhere/CMakeLists.txt"),
        (U55, "preset: zephyr, target: {kind: command, run: flash}", 6, "which board"),
        (U55, "preset: zephyr, board: b, target: command", 6, "names no command"),
        (U55, "preset: zephyr, target: fvp, accept_eula: true", 6, "unknown key 'accept_eula'"),
    ],
)
def test_it_is_refused_at_its_line(project, export, experiment, line, said):
    with pytest.raises(InputError) as caught:
        plan(project, export, experiment)
    assert said in caught.value.message and caught.value.at.line == line and caught.value.remedy


def test_an_estimate_is_never_compared_with_a_simulation(project):
    with pytest.raises(InputError, match="'x' is in estimated cycles and 'y' in emulated cycles"):
        plan(
            project,
            U55,
            "target: vela",
            "  y: {preset: arm-baremetal, target: fvp}\ncompare: {baseline: x, candidate: y}\n",
        )


@pytest.mark.parametrize(
    ("experiment", "why"),
    [
        ("preset: zephyr, target: fvp", "licence"),
        ("preset: zephyr, board: b, target: {kind: command, run: 'sh {elf}', serial: no-such-port}", "no serial port"),
    ],
)
def test_an_optional_one_whose_target_is_absent_is_skipped(project, experiment, why):
    (cell,) = plan(project, U55, f"{experiment}, optional: true")
    assert why in cell.skipped


def test_every_npu_and_the_shipped_manifests_can_be_planned(project):
    assert len(npus.NAMES) == 11
    for name in npus.NAMES:
        assert plan(project, f"backend: ethos-u, npu: {name}", "preset: zephyr, target: fvp")[0].skipped is None
    assert [len(workflows.plan(REPO / f"manifests/{name}.yaml")) for name in ("ethos-u", "zephyr")] == [9, 1]


BOOT, DONE = "I [executorch:a.cpp:1 main()] Model buffer loaded\r\n", "Model run: 1\r\nProgram complete, exiting.\r\n"
STOPPED = "Info: /OSCI/SystemC: Simulation stopped by user.\n"


@pytest.mark.parametrize(
    ("log", "outcome"),
    [
        (f"Ethos-U rev 1\nFast Models\n{BOOT}{DONE}{STOPPED}", "passed"),
        (f"{BOOT}E: NPU config mismatch. npu.macs_per_cc=8\nF [executorch:b] Ethos-U invocation failed\n", "wrong NPU"),
        (f"{BOOT}I [executorch:a] Loading of method forward failed with status 0x14\n{DONE}", "failed inference"),
        (f"{BOOT}{DONE}TEST: BundleIO index[0] Test_result: FAIL\n", "failed inference"),
        (f"{BOOT}\x1b[1;31m<err> os: ***** MPU FAULT *****\n", "fault"),
        (f"{BOOT}E [executorch:a] Memory allocation failed\n{DONE}", "fault"),
        (f"{BOOT}Info: Simulation is stopping. Reason: CPU time has been exceeded.\n{STOPPED}", "timed out"),
        (
            f"Fast Models\nInfo: Simulation is stopping. Reason: Cycle limit has been exceeded.\n{STOPPED}",
            "never booted",
        ),
        (f"{BOOT}Program complete, exiting.\n\x04", "unfinished"),
        (f"{BOOT}Model run: 1\n{STOPPED}", "unfinished"),
    ],
)
def test_the_log_decides(log, outcome):
    assert logs.read_firmware_log(log.encode()).outcome == outcome


SHORT = "E [executorch:m.h:1] Memory allocation failed: 16384B requested (adjusted for alignment), 2000B available\r\n"
ABORT = "F [executorch:a.cpp:1 main()] In function main(), assert failed (buffer != nullptr): No memory\r\nexit\r\n"


@pytest.mark.parametrize(
    ("after", "pool"),
    [
        (ABORT, "method"),
        (f"Loading of method forward failed with status 0x21\r\n{ABORT}", "method"),
        ("Preparing inputs tensors failed with status 0x21\r\nExecution of method forward failed\r\n", "method"),
        ("E KernelCall failed at instruction 0:1\r\nExecution of method forward failed with status 0x21", "temporary"),
    ],
)
def test_a_failed_allocation_is_laid_to_its_pool(after, pool):
    reading = logs.read_firmware_log(f"{BOOT}{SHORT}{after}".encode())
    assert reading.outcome == "small pool"
    assert reading.shortage == logs.Shortage(pool=pool, requested=16384, available=2000)


@pytest.mark.parametrize(("before", "line"), [("", "In function main"), ("E [executorch:a] Re-registering\r\n", "Re-")])
def test_an_abort_is_named_so_and_gives_its_first_complaint(before, line):
    reading = logs.read_firmware_log(f"{BOOT}{before}{ABORT}".encode())
    assert reading.outcome == "aborted" and reading.line.startswith(line)


@pytest.mark.parametrize(("log", "is_over"), [(ABORT, True), ("exit\r\n", True), ("exit", False), (BOOT, False)])
def test_nobody_waits_for_firmware_that_has_aborted_even_with_its_logging_off(log, is_over):
    assert bool(re.search(logs.LAST_WORDS, f"*** Booting Zephyr ***\r\n{log}", re.MULTILINE)) == is_over


@pytest.mark.parametrize("md5", [None, "0" * 32])
def test_a_web_page_in_place_of_an_archive_is_named_so_and_never_locked(project, monkeypatch, md5):
    with serving() as mirror, open_store(project.home) as store:
        mirror.files["/arm.invalid/gcc.tar.xz"] = b"\n<!DOCTYPE html><title>Are you a robot?</title>"
        monkeypatch.setenv("ORCHESTRATOR_VENDOR_MIRROR", mirror.url)
        download = Download("gnu-arm", "15.2", "https://arm.invalid/gcc.tar.xz", None, md5=md5)
        with pytest.raises(InfrastructureError, match="gave a web page in place of the file"):
            Vendors(store).resolve(Requirement("gcc", "amd64", "bookworm", downloads=(download,)))


def test_arms_compiler_is_also_sought_in_arms_own_storage(project, monkeypatch):
    monkeypatch.delenv("ORCHESTRATOR_VENDOR_MIRROR")
    site = "https://developer.arm.com/-/media/Files/gcc.tar.xz"
    with open_store(project.home) as store:
        addresses = list(Vendors(store).urls(Package("vendor", "gnu-arm", "15.2", site, "0" * 64, 1)))
    assert addresses == [site, "https://armkeil.blob.core.windows.net/developer/Files/gcc.tar.xz"]


def test_a_lost_or_garbled_value_leaves_its_output_short():
    log = "Output[0][0]: (int) 1\nOutput[0][2]: (int) 3\nOutput[1][0]: (bool) true (0x1)\nOutput[1][1]: (float) 4.0#\n"
    assert logs.read_firmware_log(log.encode()).outputs == {0: [1], 1: [1]}


@given(
    st.lists(
        st.sampled_from(
            [
                BOOT,
                DONE,
                "\x04",
                "[0] = ",
                "output[0]: tensor",
                "nan",
                "NPU Inferences : 0",
                "ethosu_pmu_cycle_cntr : 5",
                '#[RUN THIS]\necho "',
                'A" | base64 -d >etdump',
            ]
        )
        | st.text()
    )
)
def test_any_log_gives_a_reading_and_only_one_that_ran_passes(pieces):
    text = "".join(pieces)
    assert logs.read_firmware_log(text.encode(errors="replace")).outcome != "passed" or "Model run: 1" in text


def test_mlias_report_is_read_by_its_schemas_version():
    part = {"scope": "operator", "name": "conv", "metrics": [{"name": "npu_cycles", "value": 7, "unit": "cycles"}]}
    result = {
        "kind": "performance",
        "status": "ok",
        "producer": "corstone-300",
        "mode": "simulated",
        "breakdowns": [part],
    }
    (advice,) = mlia.read(json.dumps({"schema_version": "1.1.0", "results": [result]}).encode())
    assert (advice.kind, advice.metrics[0].of, advice.metrics[0].value) == ("emulated", "conv", 7)
    with pytest.raises(Failure, match=r"schema 2\.0\.0"):
        mlia.read(json.dumps({"schema_version": "2.0.0", "results": [result]}).encode())


def resolved(text, **projects):
    resolver = zephyr.WestReader(lambda project: lambda path: [(Path(project.name, path), projects[project.name])])
    found = resolver.projects(parse_yaml(text.encode(), Path("west.yml")), lambda path: [])
    return {each.name: (each.revision, each.path) for each in found if resolver.is_active(each)}


def test_an_importing_west_manifest_wins_over_the_imported_one():
    inner = """manifest: {group-filter: [-x, -y], projects: [
        {name: a, url: u}, {name: b, url: u, groups: x}, {name: c, url: u, groups: y}, {name: d, url: u}]}"""
    outer = """manifest: {group-filter: [+x], projects: [
        {name: z, url: u, import: {path-prefix: deps, name-blacklist: d}}, {name: a, url: u, revision: 1.10}]}"""
    assert resolved(outer, z=inner) == {"z": ("master", "deps/z"), "a": ("1.10", "a"), "b": ("master", "deps/b")}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("manifest:\n  projects:\n    - name: z\n", "west.yml:3: project z has no `url`"),
        ("manifest: {projects: [{name: z, url: u, import: true}]}", "in a cycle"),
        ("manifest: {projects: [{name: z, url: u, revison: v1}]}", "unknown key 'revison'"),
        ("projects: []", "has no 'manifest'"),
    ],
)
def test_a_bad_west_manifest_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        resolved(text, z=text)


def test_a_bisect_cannot_ask_for_the_size_of_a_runner_that_is_not_there(project):
    plan(project, U55, "target: vela")
    with pytest.raises(InputError, match="has no runner to measure"):
        workflows.bisect(project.folder / "m.yaml", good="1.4.1", bad="1.5.1", releases=True, metric="runner_size")
