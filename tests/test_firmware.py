"""Real exports, west, arm-none-eabi-gcc and QEMU, on stand-ins for Zephyr, the Ethos-U platform and the FVPs."""

import json
import os
import pty
import re
import shutil
import sys
import time
import tty
from pathlib import Path

import pytest

from orchestrator.formats.identify import read_pte
from orchestrator.pins import lockfile
from orchestrator.sources.git import Mirror
from orchestrator.steps.firmware import pools_needed
from orchestrator.store.local import open_store
from tests.stand_in import git
from tests.stand_in_firmware import FILES, Firmware, etdump
from tests.support import REPO, V151

ACCEPT = "--i-agree-to-the-contained-eula"
FOURS = [[4.0] * 5]
LOOP = 1_000_000  # The instructions of the stand-in's inference, and four times those with CMSIS-NN's kernels.
ADD = "add: {source: models/add.py, inputs: models/add.py}"
TOPK = """\
import torch

class Largest(torch.nn.Module):
    def forward(self, x, offset):
        return x.topk(5).values[0] * 2 + 2 + offset

def build():
    return Largest(), (torch.randn(3, 1000), torch.arange(5))
"""


@pytest.fixture(scope="module")
def firmware(upstream, vendors):
    return Firmware(upstream, vendors, etdump())


@pytest.fixture(scope="module")
def lab(ethos_u, source_project, firmware, upstream):
    """The stand-in's tree is filed under v1.5.1's commit, so that the real wheel's exports meet it."""
    project = source_project("a lab")
    project.environment |= firmware.environment
    shutil.copytree(REPO / "manifests/models", project.folder / "models")
    sections = (
        lockfile.read(project.folder / "m.lock").sections | lockfile.read(REPO / "manifests/ethos-u.lock").sections
    )
    lockfile.write(project.folder / "m.lock", lockfile.Lock({}, sections))
    with open_store(project.home) as store:
        (mirror := Mirror(store)).fetch(str(upstream.url), firmware.commit, "the stand-in")
        mirror.mark_whole(V151, git(upstream.url, "rev-parse", "firmware^{tree}"))
    for name, parts in {"u55": ("add", "u55-128"), "u85": ("cnn", "u85-256")}.items():
        shutil.copy(ethos_u.first.cell(*parts, "estimate")["pte"]["path"], project.folder / f"{name}.pte")

    project.write("topk.py", TOPK)

    def manifest(
        experiments, exports="u55: {backend: ethos-u, npu: ethos-u55-128}", given=None, revision="v1.5.1", models=ADD
    ):
        models = f"m: {given}" if given else models
        lines = "".join(f"  {line.strip()}\n" for line in experiments.strip().splitlines())
        exports = "" if given else f"exports: {{{exports}}}\n"
        project.write(
            "m.yaml",
            f"source: {upstream.url}\nrevisions: {revision}\nmodels: {{{models}}}\n{exports}experiments:\n{lines}",
        )
        return project

    project.manifest = manifest
    return project


def built(cell):
    return Path(cell["runner"]["path"]).with_name("build.log").read_text()


@pytest.mark.long
class TestTheZephyrPagesCase:
    @pytest.fixture(scope="class")
    @classmethod
    def page(cls, lab, upstream):
        """On the release whose export CI has paid for already."""
        text = (REPO / "manifests/zephyr.yaml").read_text().replace("[v1.2.0]", "[v1.5.1]")
        lab.write("m.yaml", text.replace("pins: {tosa-tools: 2026.2.1, vela: 5.0.0}", f"source: {upstream.url}"))
        return lab

    def test_without_the_licence_nothing_is_fetched_or_built(self, page):
        before = (page.folder / "m.lock").read_text()
        error = page.json("matrix", "m.yaml", status=2)["error"]
        assert "m.yaml:15: Arm's licence" in error["message"] and ACCEPT in error["remedy"]
        assert (page.folder / "m.lock").read_text() == before

    def test_it_gives_five_fours_from_a_frozen_workspace_with_pools_sized_from_the_pte(self, page, firmware):
        cell = page.matrix(ACCEPT).passed("add")
        assert (cell["outputs"], cell["cost"], cell["npu"]) == (FOURS, None, "ethos-u55-128")
        assert cell["max_error"] < 0.01  # The quantized model's own fours are not exact.
        assert cell["check"] == "weak" and "Firmware feeds all ones" in cell["weaknesses"][0]
        elf = Path(cell["runner"]["path"])
        assert elf.read_bytes()[:4] == b"\x7fELF" and Path(cell["pte"]["path"]).read_bytes() in elf.read_bytes()
        frozen = {
            each["name"]: each["revision"]
            for each in json.loads(elf.with_name("west.yml").read_text())["manifest"]["projects"]
        }
        assert frozen.keys() == {"executorch", "zephyr", "cmsis_6", "cmsis-nn", "hal_ethos_u"}
        assert (frozen["executorch"], frozen["zephyr"]) == (V151, firmware.zephyr)
        assert "'EXECUTORCH_TEMP_ALLOCATOR_POOL_SIZE': '5120'" in built(cell) and "'ETHOS_U55_128': 'y'" in built(cell)

    def test_flash_and_ram_are_the_linkers_own_figures_though_the_model_is_flagged_writable(self, page):
        cell = page.matrix(ACCEPT).passed("add")
        linkers = {name.lower(): int(size) for name, size in re.findall(r"(FLASH|RAM): +(\d+) B", built(cell))}
        assert cell["footprint"] == {"kind": "linked", "dram": 0, **linkers}

    def test_the_driver_can_tell_of_a_wrong_npu(self, page):
        assert b"NPU config mismatch" in Path(page.matrix(ACCEPT).passed("add")["runner"]["path"]).read_bytes()

    def test_a_second_run_needs_no_network_and_a_variable_accepts_too(self, page):
        accepted = {"ARM_FVP_INSTALL_I_AGREE_TO_THE_CONTAINED_EULA": "True", "GIT_CONFIG_COUNT": "0"}
        again = page.matrix("--offline", "--locked", env=accepted)
        assert (again.status, again.executed) == (0, [])
        assert [cell["cached"] for cell in page.json("plan", "m.yaml")["cells"]] == [True]

    @pytest.mark.long
    def test_the_simulators_image_is_marked_and_is_not_rendered_without_the_licence(self, page, engine):
        (tag,) = [each["label"] for each in page.json("store", "ls")["records"] if "/fvp:" in each["label"]]
        assert engine.api.inspect_image(tag)["Config"]["Labels"]["orchestrator.redistributable"] == "no"
        names = [each["name"] for each in page.json("render", "m.yaml", "--out", "rendered")["images"]]
        assert "zephyr" in names and "fvp" not in names
        shutil.rmtree(page.folder / "rendered")


class TestUnderQemu:
    @pytest.fixture(scope="class")
    @classmethod
    def outcome(cls, lab):
        ways = {
            **{name: f"{name.upper()}: yes" for name in ("hangs", "faults", "never_boots", "miscounts")},
            "typo": "MAIN_STAK_SIZE: 9",
        }
        limits = {"hangs": 8, "never_boots": 4}
        start = "preset: zephyr, target: qemu-cortex-m"
        experiments = [
            f"{name}: {{{start}, exports: cpu, kconfig: {{{symbol}}}, timeout: {limits.get(name, 99)}}}"
            for name, symbol in ways.items()
        ]
        experiments += [
            f"right: {{{start}}}",
            f"small: {{{start}, models: topk, kconfig: {{EXECUTORCH_TEMP_ALLOCATOR_POOL_SIZE: 2000}}}}",
        ]
        exports = "cpu: {backend: cortex-m, models: add}, plain: {backend: portable}"
        project = lab.manifest("\n".join(experiments), exports, models=f"{ADD}, topk: topk.py:build")
        with (project.folder / "m.yaml").open("a") as manifest:
            manifest.write("compare: {baseline: plain, candidate: cpu}\n")
        return project.matrix()

    def test_real_firmware_for_a_cortex_m_export_passes(self, outcome):
        cell = outcome.passed("right", "cpu")
        assert cell["outputs"] == FOURS and "'ETHOS_U': 'n'" in built(cell)
        assert b"cortex_m::quantized_add.out\0" in Path(cell["runner"]["path"]).read_bytes()

    @pytest.mark.parametrize(
        ("name", "reason"),
        [
            ("small", "the firmware's temporary pool is too small: 16,000 bytes were asked of it, and 2,000 were left"),
            ("hangs", "the firmware went over its time limit, after: Starting the model execution"),
            ("faults", "the firmware hit a fault: E: ***** HARD FAULT"),
            ("never_boots", "the firmware never booted, and wrote nothing"),  # QEMU itself warns of its network card.
            ("miscounts", "output 0 is off by 2"),
        ],
    )
    def test_each_way_to_go_wrong_fails_by_its_own_name(self, outcome, name, reason):
        assert outcome.failed(name)["reason"].startswith(reason)

    def test_success_after_a_failed_inference_was_really_printed(self, outcome):
        assert "SUCCESS: Program complete" in Path(outcome.failed("small")["log"]).read_text()

    def test_a_pool_that_is_too_small_gets_its_setting_and_size(self, outcome):
        remedy = "Set CONFIG_EXECUTORCH_TEMP_ALLOCATOR_POOL_SIZE to at least 16000 under `kconfig`."
        assert outcome.failed("small")["remedy"].startswith(remedy)

    def test_a_misspelt_symbol_is_named(self, outcome):
        assert outcome.failed("typo")["reason"] == (
            "Zephyr refused the configuration: "
            "in `kconfig`: attempt to assign the value '9' to the undefined symbol MAIN_STAK_SIZE"
        )

    def test_the_log_is_the_consoles_alone(self, outcome):
        log = Path(outcome.passed("right", "cpu")["log"]).read_bytes()
        assert log.startswith(b"*** Booting Zephyr") and log.count(b"\n") == log.count(b"\r\n")

    def test_a_kernel_that_sorts_gets_room(self, outcome):
        assert "'EXECUTORCH_TEMP_ALLOCATOR_POOL_SIZE': '20480'" in built(outcome.passed("right", "topk"))

    def test_an_int64_input_is_checked_as_the_zeros_that_the_sample_leaves(self, outcome):
        cell = outcome.passed("right", "topk")
        assert (cell["max_error"], cell["check"]) == (0, "weak") and "zeros to the others" in cell["weaknesses"][0]

    def test_the_cost_is_a_known_loops_instructions_without_the_timers(self, outcome):
        for parts, loop in ((("plain", "add"), LOOP), (("cpu",), LOOP // 4)):
            cost = outcome.passed("right", *parts)["cost"]
            assert (cost["unit"], cost["kind"]) == ("instructions", "emulated")
            assert loop <= cost["median"] < loop + 50

    def test_a_portable_and_a_cmsis_nn_export_are_compared(self, outcome):
        (comparison,) = outcome.comparisons
        assert comparison["verdict"] == "better" and comparison["ratio"] == pytest.approx(4, rel=0.001)

    def test_the_count_repeats_exactly_in_other_firmware_of_the_same_code(self, outcome):
        costs = [outcome.passed("right", "plain", model)["cost"]["median"] for model in ("add", "topk")]
        assert costs[0] == costs[1]


@pytest.mark.long
class TestTheCostUnderQemu:
    """In each of four commits something changes: in the third, the work."""

    ROUNDS = "examples/arm/executor_runner/rounds.h"
    QEMU = "x: {preset: zephyr, target: qemu-cortex-m, allow_mismatch: true}"

    @pytest.fixture(scope="class")
    @classmethod
    def commits(cls, upstream, firmware):
        made, text = [firmware.commit], (FILES / "executorch" / cls.ROUNDS).read_text()
        changes = [("7executeEv", "7executeEb"), ("7runtime6", "7runtime4aten6"), ("500000u", "550000u"), ("#", "\n#")]
        for old, new in changes:
            text = text.replace(old, new)
            made.append(upstream.branch("slower", made[-1], {cls.ROUNDS: text}))
        upstream.branch("long", firmware.commit, {cls.ROUNDS: text.replace("550000u", "2200000000u")})
        return made

    @pytest.fixture(scope="class")
    @classmethod
    def at(cls, lab, commits):
        exported = lab.manifest("x: {preset: zephyr, target: qemu-cortex-m}", "p: {backend: portable}").matrix()
        shutil.copy(exported.passed("x")["pte"]["path"], lab.folder / "add.pte")
        return lambda revision: lab.manifest(cls.QEMU, given="add.pte", revision=revision)

    def test_it_repeats_exactly_when_the_same_firmware_runs_again(self, at, commits):
        project, costs = at(commits[0]), []
        for _ in range(3):
            with open_store(project.home) as store:
                for record in store.folder.glob("records/*/*"):
                    if b"guest/run/simulate.py" in record.read_bytes():
                        record.unlink()
            costs.append(project.matrix().passed("x")["cost"])
        assert costs == [costs[0]] * 3 and not costs[0]["cached"]
        assert costs[0]["median"] == pytest.approx(LOOP, rel=0.03)

    def test_a_gate_holds_across_a_change_of_name_and_fails_on_more_work(self, at, commits):
        project = at(commits[0])
        project.write("before.json", json.dumps(project.matrix().document))
        assert at(commits[2]).matrix("--baseline", "before.json").status == 0
        done = at(commits[4]).run("matrix", "m.yaml", "--baseline", "before.json")
        assert done.returncode == 1 and "regressed" in done.stdout and "emulated instructions" in done.stdout

    def test_a_bisect_names_the_commit(self, at, commits):
        found = at(commits[0]).json("bisect", "m.yaml", "--good", commits[0], "--bad", commits[4], "--metric", "cost")
        assert (found["first"], found["unit"]) == (commits[3], "emulated instructions")

    def test_a_count_may_pass_32_bits(self, at):
        assert 0 <= at("long").matrix().passed("x")["cost"]["median"] - 4_400_000_000 < 50


@pytest.mark.long
def test_a_full_registry_a_small_method_pool_and_a_failed_inference_each_get_their_reason(lab):
    start = "preset: zephyr, target: qemu-cortex-m"
    experiments = f"""
        registry: {{{start}, cmake: {{MAX_KERNEL_NUM: 30}}}}
        method: {{{start}, kconfig: {{EXECUTORCH_METHOD_ALLOCATOR_POOL_SIZE: 2000}}}}
        fails: {{{start}, kconfig: {{FAILS: y}}}}
    """
    outcome = lab.manifest(experiments, "cpu: {backend: cortex-m}").matrix()
    assert outcome.failed("registry")["remedy"].startswith("Raise MAX_KERNEL_NUM")
    assert outcome.failed("method")["remedy"].startswith(
        "Set CONFIG_EXECUTORCH_METHOD_ALLOCATOR_POOL_SIZE to at least 2048"
    )
    assert "status 0x21 (error 0x21 = 33, Memory" in outcome.failed("fails")["reason"]


@pytest.mark.long
def test_stock_firmware_is_not_judged_on_a_method_or_a_size_that_it_does_not_run(lab):
    lab.write(
        "more.py",
        """\
        import torch

        class Two(torch.nn.Module):
            def forward(self, x):
                return x + x + 2

            def encode(self, x):
                return x * 3

        def inputs():
            return (torch.randn(3),)

        def build():
            return Two(), inputs()
        """,
    )
    models = "two: {source: more.py:build, methods: {encode: more.py:inputs}}"
    models += ", wide: {source: more.py:build, dynamic: {n: {axes: {x: 0}, max: 5, sizes: [3]}}}"
    outcome = lab.manifest(
        "x: {preset: zephyr, target: qemu-cortex-m}", "p: {backend: portable}", models=models
    ).matrix()
    assert "is 'encode' and not 'forward'" in outcome.failed("two")["reason"]
    assert outcome.passed("wide")["check"] == "none" and "largest sizes" in outcome.cell("wide")["weaknesses"][0]


@pytest.mark.parametrize("revision", ["v1.5.1", "two-builds"])
@pytest.mark.long
def test_the_bare_metal_runner_gives_npu_cycles_and_a_trace(lab, revision):
    experiment = "bare: {preset: arm-baremetal, target: fvp, allow_mismatch: true}"
    cell = (
        lab.manifest(experiment, given="u55.pte" if revision != "v1.5.1" else None, revision=revision)
        .matrix(ACCEPT)
        .passed("bare")
    )
    assert [cell["cost"][key] for key in ("median", "unit", "kind")] == [411, "cycles", "emulated"]
    assert cell["outputs"] == FOURS and cell["check"] == ("weak" if revision == "v1.5.1" else "none")
    assert "For cortex-m55 ethos-u55-128 Ethos_U55_High_End_Embedded Shared_Sram" in built(cell)
    assert Path(cell["directory"], "etdump.etdp").read_bytes() == etdump()
    assert json.loads(Path(cell["directory"], "etdump.json").read_text())["unit"] == "cycles"


class TestTheBareMetalRunnersMemory:
    BARE = "x: {preset: arm-baremetal, target: fvp, allow_mismatch: true}"

    @pytest.mark.long
    def test_a_mode_without_timings_gets_them_and_the_pools_are_the_models_and_no_flash(self, lab):
        cell = lab.manifest(self.BARE, given="u85.pte").matrix(ACCEPT).passed("x")
        assert "Ethos_U85_SYS_DRAM_Mid Shared_Sram" in built(cell) and cell["cost"]["median"] == 411
        assert any("those of Dedicated_Sram" in note for note in cell["notes"])
        needed, used = pools_needed(read_pte(Path(cell["pte"]["path"]))), cell["footprint"]
        assert 1000 < used["flash"] - cell["pte"]["size"] < 4000  # Code, and 1,000 bytes of data.
        assert used["ram"] == pytest.approx(needed.method + needed.temporary + 1000 + 4096, abs=16)

    @pytest.mark.long
    def test_a_runner_with_fixed_pools_or_a_trace_shows_no_false_change(self, lab):
        used = [
            lab.manifest(experiment, given="u55.pte", revision=revision).matrix(ACCEPT).passed("x")["footprint"]
            for experiment, revision in (
                (self.BARE, "v1.5.1"),
                (self.BARE, "two-builds"),
                (self.BARE.replace("baremetal", "baremetal-etdump"), "v1.5.1"),
            )
        ]
        assert [(each["flash"], each["ram"]) for each in used] == [
            (pytest.approx(used[0]["flash"], abs=64), used[0]["ram"])
        ] * 3

    @pytest.mark.long
    def test_dedicated_sram_has_the_size_that_the_pte_was_made_for(self, lab):
        export = "e: {backend: ethos-u, npu: ethos-u85-256, memory_mode: Dedicated_Sram_512KB}"
        cell = lab.manifest(self.BARE, export).matrix(ACCEPT).passed("x")
        assert 512 << 10 < cell["footprint"]["ram"] < 600 << 10 and cell["footprint"]["flash"] < 20_000
        shutil.copy(cell["pte"]["path"], lab.folder / "dedicated.pte")
        older = lab.manifest(self.BARE, given="dedicated.pte", revision="two-builds").matrix(ACCEPT)
        assert "524,288 bytes of dedicated SRAM, and this runner has 393,216" in older.failed("x")["reason"]

    @pytest.mark.long
    def test_it_is_checked_on_ones_in_every_input_since_it_fills_them_all(self, lab):
        lab.write("offset.py", TOPK.replace("x.topk(5).values[0]", "x[0, :5]"))
        export = "u55: {backend: ethos-u, npu: ethos-u55-128}"
        outcome = lab.manifest(self.BARE, export, models="offset: offset.py:build").matrix(ACCEPT)
        assert "output 0 is off by" in outcome.failed("x")["reason"]  # The stand-in's fours are those of a zero.

    @pytest.mark.parametrize(
        ("npu", "said", "advice"),
        [
            ("u55-128, system_config: Ethos_U55_Deep_Embedded", "cannot be built for", "Ethos_U55_High_End_Embedded,"),
            (
                "u85-256, system_config: Ethos_U85_SYS_DRAM_Low",
                "cannot be built for",
                "Mid or Ethos_U85_SYS_DRAM_High,",
            ),
            ("u65-256, memory_mode: Shared_Sram", "has no memory timings for Shared_Sram", "another `memory_mode`"),
        ],
    )
    def test_what_the_revision_cannot_configure_is_refused_and_not_recommended(self, lab, npu, said, advice):
        project = lab.manifest(self.BARE, f"e: {{backend: ethos-u, npu: ethos-{npu}}}")
        error = project.json("build", "m.yaml", status=2)["error"]
        assert said in error["message"] and advice in error["remedy"]
        assert "Deep" not in error["remedy"] and "Low" not in error["remedy"]


@pytest.mark.long
def test_a_given_pte_picks_its_own_board_and_simulator(lab):
    cell = lab.manifest("x: {preset: zephyr, target: fvp}", given="u85.pte").matrix(ACCEPT).passed("x")
    assert "FVP_Corstone_SSE-320 with 256 MACs" in Path(cell["log"]).read_text()
    assert "--board=mps4/corstone320/fvp" in built(cell)


@pytest.mark.parametrize(
    ("experiment", "said"),
    [
        (
            "board: mps3/corstone300/fvp, target: fvp",
            "u85.pte was made for ethos-u85-256, and board mps3/corstone300/fvp has an Ethos-U55 or an Ethos-U65",
        ),
        (
            "npu: ethos-u85-512, target: none",
            "u85.pte was made for ethos-u85-256, and experiment 'x' is for ethos-u85-512",
        ),
    ],
)
def test_a_pte_for_another_npu_is_refused(lab, experiment, said):
    assert (
        said
        in lab.manifest(f"x: {{preset: zephyr, {experiment}}}", given="u85.pte").json("plan", "m.yaml", status=2)[
            "error"
        ]["message"]
    )


def test_a_model_too_large_for_the_board_is_refused_with_the_sizes_before_any_build(lab):
    lab.write("large.pte", (lab.folder / "u55.pte").read_bytes() + bytes(600_000))
    outcome = lab.manifest("x: {preset: zephyr, target: fvp}", given="large.pte").matrix(ACCEPT)
    assert "has 60" in outcome.failed("x")["reason"] and "the board 524,288 of flash" in outcome.cell("x")["reason"]
    assert outcome.executed == []
    pool = "kconfig: {EXECUTORCH_METHOD_ALLOCATOR_POOL_SIZE: 3000000}"
    outcome = lab.manifest(f"x: {{preset: zephyr, target: fvp, {pool}}}").matrix(ACCEPT)
    assert "3,000,000 for the method" in outcome.failed("x")["reason"] and outcome.executed == []


def test_a_revision_with_no_zephyr_support_is_refused(lab):
    error = lab.manifest("x: {preset: zephyr, target: none}", given="u55.pte", revision="release/1.0").json(
        "build", "m.yaml", status=2
    )
    assert "release/1.0 has no Zephyr support" in error["error"]["message"]


def test_an_npu_that_this_zephyr_lacks_is_refused(lab):
    project = lab.manifest("x: {preset: zephyr, target: none}", "e: {backend: ethos-u, npu: ethos-u55-32}")
    assert "no driver setting for ethos-u55-32" in project.json("build", "m.yaml", status=2)["error"]["message"]


class TestTheUsersOwn:
    WEST = """\
    manifest:
      remotes: [{name: z, url-base: "https://zephyr.invalid/"}]
      projects:
        - name: zephyr
          remote: z
          revision: v4.3.0
          import: {name-allowlist: [cmsis-nn, hal_mine, hal_gone]}
        - {name: executorch, url: "https://elsewhere.invalid/executorch", revision: main, submodules: true}
    """
    OWN = "preset: zephyr, board: my_board/m55, app: my app, west: west.yml, overlays: [a b.overlay, more.conf]"
    FLASH = """\
    import os, re, sys
    elf = open(sys.argv[1], "rb").read()
    assert elf[:4] == b"\\x7fELF" and sys.argv[2] == "$(touch x)"
    log = re.search(rb"Booting Zephyr[ -~]*", elf)[0] + b"\\n" + open("board.log", "rb").read()
    os.write(os.open("wire", os.O_WRONLY) if os.path.exists("wire") else 1, log)
    """

    @pytest.fixture
    def own(self, lab):
        shutil.rmtree(lab.folder / "my app", ignore_errors=True)
        shutil.copytree(FILES / "executorch/zephyr/samples/hello-executorch", lab.folder / "my app")
        files = {
            "west.yml": self.WEST,
            "a b.overlay": "&sram { };",
            "more.conf": "CONFIG_MAIN_STACK_SIZE=1\n",
            "flash.py": self.FLASH,
        }
        for name, text in files.items():
            lab.write(name, text)
        values = "".join(f"[{index}] = 4.000000\n" for index in range(5))
        lab.write("board.log", f"Model executed successfully.\noutput[0]: tensor\n{values}\x04")

        def with_target(target):
            banner = json.dumps('$(x) "y"')
            kconfig = f"kconfig: {{MAIN_STACK_SIZE: 2, BANNER: {banner}}}"
            return lab.manifest(f"x: {{{self.OWN}, {kconfig}, timeout: 20, target: {json.dumps(target)}}}")

        with_target.command = {"kind": "command", "run": [sys.executable, "flash.py", "{elf}", "$(touch x)"]}
        return with_target

    def test_build_writes_out_the_elf_of_their_application_and_workspace(self, own):
        project = own("none")
        (runner,) = project.json("build", "m.yaml")["runners"]
        log = built({"runner": runner})
        assert (
            "Overlay: &sram { };" in log
            and "'MAIN_STACK_SIZE': '2'" in log
            and r"""'BANNER': '"$(x) \\"y\\""'""" in log
        )
        frozen = json.loads(Path(runner["path"]).with_name("west.yml").read_text())["manifest"]["projects"]
        assert {each["name"] for each in frozen} == {"executorch", "zephyr", "cmsis-nn", "hal_mine"}
        (project.folder / "my app/prj.conf").unlink()
        (project.folder / "my app/prj.conf").symlink_to("linked/prj.conf")
        (project.folder / "my app/linked").symlink_to(project.write("shared/prj.conf", "CONFIG_NO_SUCH=y\n").parent)
        (project.folder / "shared/back").symlink_to("../my app")
        message = project.json("build", "m.yaml", status=1)["error"]["message"]
        assert "prj.conf:1: attempt to assign the value 'y' to the undefined symbol NO_SUCH" in message

    def test_their_command_flashes_and_the_serial_log_decides(self, own):
        board, port = pty.openpty()
        tty.setraw(port)
        project = own(own.command | {"serial": os.ttyname(port)})
        right = (project.folder / "board.log").read_text()
        os.mkfifo(project.folder / "wire")
        try:
            for log, status in (
                (right, "passed"),
                ("***** BUS FAULT *****\n", "failed"),
            ):
                project.write("board.log", log)
                running = project.start("matrix", "m.yaml", "--json")
                new = (project.folder / "wire").read_bytes()
                os.write(board, b"*** Booting Zephyr firmware 0 ***\n" + right.encode())  # The one from before.
                time.sleep(2)
                os.write(board, new)
                (cell,) = json.loads(running.communicate()[0])["cells"]
                assert cell["status"] == status, cell
        finally:
            os.close(board), os.close(port), (project.folder / "wire").unlink()
        assert not (project.folder / "x").exists()

    def test_with_no_port_the_commands_output_is_the_log_and_a_failed_flash_is_no_result(self, own):
        project = own(own.command)
        assert project.matrix().passed("x")["outputs"] == FOURS
        project.write("flash.py", "import sys; sys.exit('no probe found')")
        cell = project.matrix().cell("x")
        assert cell["status"] == "error" and "was not flashed: no probe found" in cell["reason"]
