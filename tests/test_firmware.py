"""Real exports, west, arm-none-eabi-gcc and QEMU, on stand-ins for Zephyr, the Ethos-U platform and the FVPs."""

import json
import os
import pty
import shutil
import sys
import time
import tty
from pathlib import Path

import pytest

from orchestrator.pins import lockfile
from orchestrator.sources.mirror import Mirror
from orchestrator.store.local import open_store
from tests.stand_in import git
from tests.stand_in_firmware import FILES, Firmware, etdump
from tests.support import REPO, V151

ACCEPT = "--i-agree-to-the-contained-eula"
FOURS = [[4.0] * 5]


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

    def manifest(experiments, exports="u55: {backend: ethos-u, npu: ethos-u55-128}", given=None, revision="v1.5.1"):
        models = f"m: {given}" if given else "add: {source: models/add.py, inputs: models/add.py}"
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
        assert (cell["outputs"], cell["max_error"], cell["cost"], cell["npu"]) == (FOURS, 0, None, "ethos-u55-128")
        assert any("all ones" in note for note in cell["notes"])
        elf = Path(cell["runner"]["path"])
        assert elf.read_bytes()[:4] == b"\x7fELF" and Path(cell["pte"]["path"]).read_bytes() in elf.read_bytes()
        frozen = {
            each["name"]: each["revision"]
            for each in json.loads(elf.with_name("west.yml").read_text())["manifest"]["projects"]
        }
        assert frozen.keys() == {"executorch", "zephyr", "cmsis_6", "cmsis-nn", "hal_ethos_u"}
        assert (frozen["executorch"], frozen["zephyr"]) == (V151, firmware.zephyr)
        assert "'EXECUTORCH_TEMP_ALLOCATOR_POOL_SIZE': '5120'" in built(cell) and "'ETHOS_U55_128': 'y'" in built(cell)
        used = cell["footprint"]
        assert used["kind"] == "linked" and used["flash"] > cell["pte"]["size"] and used["ram"] > 5120 + 4096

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
            "right": "MAIN_STACK_SIZE: 9",
            **{name: f"{name.upper()}: yes" for name in ("hangs", "fails", "faults", "never_boots", "miscounts")},
        }
        limits = {"hangs": 4, "never_boots": 4}
        experiments = "\n".join(
            f"{name}: {{preset: zephyr, target: qemu-cortex-m, kconfig: {{{symbol}}}, timeout: {limits.get(name, 99)}}}"
            for name, symbol in ways.items()
        )
        return lab.manifest(experiments, "cpu: {backend: cortex-m}").matrix()

    def test_real_firmware_for_a_cortex_m_export_passes(self, outcome):
        cell = outcome.passed("right")
        assert cell["outputs"] == FOURS and "'ETHOS_U': 'n'" in built(cell)
        assert b"cortex_m::quantized_add.out\0" in Path(cell["runner"]["path"]).read_bytes()

    @pytest.mark.parametrize(
        ("name", "reason"),
        [
            (
                "fails",
                "the inference failed: Execution of method forward failed with status 0x21 (error 0x21 = 33, Memory",
            ),
            ("hangs", "the firmware went over its time limit, after: Starting the model execution"),
            ("faults", "the firmware hit a fault: E: ***** HARD FAULT"),
            ("never_boots", "the firmware never booted"),
            ("miscounts", "output 0 is off by 2"),
        ],
    )
    def test_each_way_to_go_wrong_fails_by_its_own_name(self, outcome, name, reason):
        assert outcome.failed(name)["reason"].startswith(reason)

    def test_success_after_a_failed_inference_was_really_printed(self, outcome):
        assert "SUCCESS: Program complete" in Path(outcome.failed("fails")["log"]).read_text()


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
    assert cell["outputs"] == FOURS and cell["max_error"] == (0 if revision == "v1.5.1" else None)
    assert "For cortex-m55 ethos-u55-128 Ethos_U55_High_End_Embedded Shared_Sram" in built(cell)
    assert Path(cell["directory"], "etdump.etdp").read_bytes() == etdump()
    assert json.loads(Path(cell["directory"], "etdump.json").read_text())["unit"] == "cycles"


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
        assert "undefined symbol NO_SUCH" in project.json("build", "m.yaml", status=1)["error"]["message"]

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
