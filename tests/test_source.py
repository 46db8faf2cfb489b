"""Runners and exports from source, really compiled and run in containers, on the stand-in upstream."""

import json
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from orchestrator.pins import lockfile
from tests import stand_in
from tests.elf import assert_runs_on_an_old_board, readelf
from tests.stand_in import WORK, XNNPACK, commit, git, write
from tests.support import REPO, fingerprint

TRIPLE = "models: {triple: 'executorch:examples/models/triple.py:build'}\nexports: {fp32: {backend: xnnpack}}\n"


def contains(runner, text):
    return text.encode() in Path(runner["path"]).read_bytes()


def build_log(runner):
    return Path(runner["path"]).with_name("build.log").read_text()


@pytest.fixture(scope="module")
def revisions(source_project, upstream):
    """Two commits, a pull request with its base, and a dirty checkout, in one manifest."""
    project = source_project("many revisions")
    checkout = upstream.clone(project.folder / "my checkout")
    write(checkout, {"schema/program.fbs": "format-mine\n", "notes.txt": "untracked"})
    xnnpack = checkout / XNNPACK / "xnnpack.c"
    xnnpack.write_text(xnnpack.read_text().replace("the recorded", "my own"))
    project.checkout_before = fingerprint(checkout)
    project.write(
        "m.yaml",
        f"source: {upstream.url}\n{TRIPLE}"
        f"revisions: ['{upstream.first[:9]}', main, pr/7, pr/7^base, ./my checkout]\n"
        "experiments: {arm: {preset: linux-arm64, target: qemu}}\n"
        "compare: {baseline: pr/7^base, candidate: pr/7}\n",
    )
    project.first = project.matrix()
    project.by_revision = {cell["revision"]: cell for cell in project.first.cells.values()}
    return project


class TestOneManifestOfManyRevisions:
    def test_each_pte_meets_the_runner_of_its_own_commit(self, revisions, upstream):
        """A stand-in runner aborts on any other format's file."""
        cells = revisions.by_revision
        assert [(each["status"], each["reason"]) for each in cells.values()] == [("passed", None)] * 5
        expected = [upstream.first, upstream.second, upstream.request, upstream.first]
        assert [each["commit"] for each in cells.values()][:4] == expected
        for cell, name in zip(cells.values(), ("one", "two", "pr", "one", "mine"), strict=True):
            assert cell["runner"]["commit"] == cell["commit"] and cell["max_error"] == 0
            assert f"format-{name};".encode() in Path(cell["pte"]["path"]).read_bytes()
            assert contains(cell["runner"], f"format-{name};")

    def test_a_pte_of_another_commit_is_refused(self, revisions, source_project, upstream):
        project = source_project("mismatch")
        shutil.copy(revisions.by_revision["pr/7"]["pte"]["path"], project.folder / "pr.pte")
        project.write(
            "m.yaml",
            f"source: {upstream.url}\nrevisions: main\nmodels: {{pr: pr.pte}}\nexperiments:\n"
            "  strict: {preset: linux-arm64, target: qemu}\n"
            "  daring: {preset: linux-arm64, target: qemu, allow_mismatch: true}\n",
        )
        outcome = project.matrix()
        assert upstream.request in outcome.failed("strict")["reason"]
        assert "This is no .pte of format-two" in outcome.failed("daring")["reason"]

    def test_the_pull_request_is_compared_with_its_base(self, revisions):
        (comparison,) = revisions.first.comparisons
        assert comparison["ratio"] == pytest.approx(0.5, abs=0.01)
        assert (comparison["verdict"], comparison["differences"]) == ("worse", ["revision"])
        assert "pr/7^base" in revisions.run("matrix", "m.yaml").stdout

    def test_uncommitted_changes_are_built_and_shown_those_in_submodules_too(self, revisions, upstream):
        cell = revisions.by_revision["./my checkout"]
        assert cell["uncommitted"] == [f"{XNNPACK}/xnnpack.c", "notes.txt", "schema/program.fbs"]
        assert f"commit {upstream.second[:12]} with uncommitted changes" in cell["notes"][0]
        assert cell["commit"] != upstream.second and "-dirty/" in cell["directory"]
        assert contains(cell["runner"], "my own XNNPACK")
        assert contains(revisions.by_revision["main"]["runner"], "the recorded XNNPACK")

    def test_the_checkout_is_left_as_it_was(self, revisions):
        assert fingerprint(revisions.folder / "my checkout") == revisions.checkout_before

    def test_commits_with_the_same_pins_share_every_toolchain_image(self, revisions):
        labels = [each["label"] for each in revisions.first.steps if each["kind"] == "image"]
        toolchains = sorted(label for label in labels if not label.startswith("runner-"))
        assert toolchains == ["base", "compiler", "emulator", "export-source", "source", "toolchain", "torch"]

    def test_a_second_run_executes_nothing_and_needs_no_source(self, revisions, upstream):
        elsewhere = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "url./nowhere/.insteadOf"}
        again = revisions.matrix("--locked", "--offline", env=elsewhere | {"GIT_CONFIG_VALUE_0": str(upstream.origins)})
        assert (again.status, again.executed) == (0, [])

    def test_the_nightly_that_is_not_available_is_replaced_loudly(self, revisions):
        said = "torchao 0.18.0 is used in place of 0.18.0.dev20260729"
        assert said in (revisions.folder / "m.lock").read_text()
        assert any(said in note for note in revisions.by_revision["main"]["notes"])

    def test_the_tree_is_read_only_and_kleidiai_was_fetched_beforehand(self, revisions):
        runner = revisions.by_revision["main"]["runner"]
        assert "Writing to the source gives status 1" in build_log(runner)
        assert contains(runner, "KleidiAI 1.21.0")
        assert (runner["route"], runner["sealed"]) == ("source", True)

    def test_gcc_14_compiles_the_loop_of_kleidiai_that_crashes_debians_own(self, revisions):
        runner = revisions.by_revision["main"]["runner"]
        assert runner["toolchain"]["compiler"].startswith("GNU 14.")
        assert "kai_run_largest_bf16_neon" in readelf("--symbols", "--wide", runner["path"])

    def test_the_runner_keeps_its_symbols_though_the_tree_links_with_dash_s(self, revisions):
        runner = revisions.by_revision["main"]["runner"]
        assert ".symtab" in readelf("--sections", runner["path"])
        assert 0 < runner["stripped_size"] < runner["size"]

    def test_the_runner_asks_no_more_of_a_board_than_glibc_2_28(self, revisions):
        assert_runs_on_an_old_board(revisions.by_revision["main"]["runner"])

    def test_a_commit_that_changes_one_file_compiles_that_file_alone(self, revisions):
        (runner,) = revisions.json("build", "m.yaml", "--revision", "one-file")["runners"]
        hits, compiled = re.search(r"ccache had (\d+) of \d+ files.* Compiled: (.*)", build_log(runner)).groups()
        assert compiled == WORK and int(hits) > 5
        assert runner["sha256"] != revisions.by_revision["main"]["runner"]["sha256"]


HERE = "target: container, pins: {compiler: gcc-12}"  # That compiler needs no further image.


@pytest.fixture(scope="module")
def presets(source_project, upstream, revisions):
    project = source_project("presets")
    project.write("kleidi/kai.c", 'const char* kai_version(void) { return "my KleidiAI"; }\n')
    project.write("extra.cmake", 'add_compile_definitions(UNUSED)\nmessage(STATUS "Greeting: ${GREETING}")\n')
    mine = {
        "name": "mine",
        "inherits": "linux",
        "generator": "Ninja",
        "environment": {"WHO": "$penv{WHO} of ${presetName}"},
        "cacheVariables": {"CMAKE_PROJECT_INCLUDE": "${fileDir}/extra.cmake", "GREETING": "$env{WHO}", "IDLE": "1"},
    }
    project.write("p.json", json.dumps({"configurePresets": [mine]}))
    project.write(
        "m.yaml",
        f"""\
        source: {upstream.url}
        revisions: main
        presets: p.json
        models:
          triple: executorch:examples/models/triple.py:build
        exports: {{fp32: {{backend: xnnpack}}}}
        experiments:
          mine: {{preset: mine, {HERE}, runs: 2, cmake: {{EXECUTORCH_BUILD_CORTEX_M: on}}}}
          small: {{preset: linux-small, {HERE}, runs: 1}}
          pinned: {{preset: linux-arm64-sme2-off, target: qemu, pins: {{xnnpack: main, kleidiai: ./kleidi}}}}
          kernels: {{preset: linux-arm64, target: qemu, mode: xnntrace, cmake: {{CMAKE_C_FLAGS: -DXNN_LOG_LEVEL=5}}}}
          typo: {{preset: linux-small, {HERE}, cmake: {{EXECUTORCH_BUILD_XNPACK: on}}}}
          lost: {{preset: linux-small, {HERE}, cmake: {{XNNPACK_ENABLE_ARM_SME2: on}}}}
          bare: {{preset: linux-small, {HERE}, cmake: {{EXECUTORCH_BUILD_XNNPACK: off}}}}
        """,
    )
    return project.matrix("--jobs", "2", env={"WHO": '$(me); "you"'})


class TestPresets:
    def test_the_users_preset_inherits_the_revisions_with_macros_and_files_of_its_own(self, presets):
        """It also needs a submodule inside a submodule, and CMSIS-NN."""
        cell = presets.passed("mine")
        assert 'Greeting: $(me); "you" of mine' in build_log(cell["runner"])
        assert "CMake did not use the preset's IDLE." in cell["notes"]
        assert (cell["cost"]["kind"], len(cell["cost"]["samples"]), cell["operators"]) == ("measured", 2, [])

    def test_two_presets_that_build_at_once_do_not_touch_each_other(self, presets):
        """flatcc's stand-in refuses to build where another has."""
        small, mine = (presets.passed(name)["runner"] for name in ("small", "mine"))
        assert contains(mine, "Iteration") and not contains(small, "Iteration")

    def test_a_runner_with_no_times_is_checked_and_has_no_cost(self, presets):
        cell = presets.passed("small")
        assert (cell["cost"], cell["max_error"]) == (None, 0)
        assert "SHADOWED" not in build_log(cell["runner"])

    def test_xnnpack_and_kleidiai_can_be_another_commit_or_a_folder(self, presets, upstream):
        cell = presets.passed("pinned")
        assert contains(cell["runner"], "a newer XNNPACK") and contains(cell["runner"], "my KleidiAI")
        assert any(f"xnnpack is pinned to commit {upstream.newer_xnnpack[:12]}" in note for note in cell["notes"])

    def test_a_kernel_trace_names_kernels_and_has_no_cost(self, presets):
        cell = presets.passed("kernels")
        assert (cell["kernels"], cell["cost"]) == (["xnn_f32_gemm__neonsme2"], None)

    def test_a_variable_of_the_experiments_that_cmake_leaves_unused_is_an_error(self, presets):
        assert "did not use the variable EXECUTORCH_BUILD_XNPACK" in presets.failed("typo")["reason"]

    def test_a_build_that_silently_lost_sme2_fails(self, presets):
        assert "silently lost SME2" in presets.failed("lost")["reason"]

    def test_a_backend_that_was_not_built_is_named_before_the_run(self, presets):
        assert presets.failed("bare")["reason"] == "the runner lacks the backend XnnpackBackend"


def test_a_failed_compile_shows_its_first_error_and_its_log_and_stores_no_runner(source_project, upstream, revisions):
    broken = upstream.branch("broken", upstream.second, {WORK: "void work(void) { oops; again; }\n"})
    project = source_project("broken")
    experiment = "preset: linux-small, target: none, pins: {compiler: gcc-12}"  # No further image.
    project.write("m.yaml", f"source: {upstream.url}\nrevisions: broken\n{TRIPLE}experiments: {{x: {{{experiment}}}}}")
    error = project.json("build", "m.yaml", status=1)["error"]
    assert re.match(rf"compiling failed: {WORK}:1:\d+: error: .oops. undeclared", error["message"])
    assert "again" in Path(re.search(r"Its log is (.*)\.$", error["remedy"])[1]).read_text()
    assert not [each for each in project.json("store", "ls")["records"] if broken in each["commits"]]
    opened = project.run("shell", "-c", f"cat /src/executorch/{WORK}; ls /src")
    assert "oops" in opened.stdout and opened.stdout.split()[-1] == "executorch"


@pytest.fixture(scope="module")
def android(source_project, upstream, revisions):
    project = source_project("android")
    project.write(
        "m.yaml",
        f"source: {upstream.url}\nrevisions: main\n{TRIPLE}experiments:\n"
        "  on: {preset: android-arm64-v9a, target: adb}\n"
        "  stock: {preset: android-arm64-v8a, target: none}\n"
        "  old: {preset: android-arm64-v9a, target: adb, pins: {ndk: r26}}\n"
        "  known: {preset: android-arm64-v9a, target: adb, pins: {ndk: r28c}}\n",
    )
    return project


class TestAndroid:
    @pytest.mark.long
    def test_build_hands_over_the_runner_its_image_and_the_install_tree(self, android, engine):
        on, stock = android.json("build", "m.yaml", "--only", "*/on/*", "--only", "*/stock/*")["runners"]
        assert Path(on["path"]).read_bytes()[18] == 0xB7 and on["toolchain"]["ndk"] == "28.0.1"
        image = engine.api.inspect_image(on["image"])
        assert (image["Architecture"], image["Config"]["Labels"]["orchestrator.preset"]) == (
            "arm64",
            "android-arm64-v9a",
        )
        assert (stock["path"], stock["image"]) == ("", "")
        for each in (on, stock):
            for library in ("libexecutorch.a", "libportable_kernels.a"):
                assert Path(each["install"], "lib", library).read_bytes().startswith(b"!<arch>")

    @pytest.mark.long
    def test_render_gives_the_revisions_ndk_with_its_checksum_and_a_runner_that_builds_alike(
        self, android, engine, upstream
    ):
        images = {each["name"]: each for each in android.json("render", "m.yaml", "--only", "*/on/*")["images"]}
        folder = Path(images["ndk"]["directory"])
        served = upstream.vendor_files[stand_in.NDK.format("r98")]
        assert (folder / "vendor/android-ndk-r98-linux.zip").read_bytes() == served
        sha256 = subprocess.check_output(["sha256sum"], input=served).split()[0].decode()
        assert f"{sha256}  /tmp/ndk.zip" in (folder / "Dockerfile").read_text()
        assert "NDK r98" in (folder / "Dockerfile").read_text()

        def docker_build(place):
            return [
                *engine.api.build(
                    str(place), tag="localhost/orchestrator-test:1", decode=True, network_mode="none", forcerm=True
                )
            ][-1]

        (runner,) = android.json("build", "m.yaml", "--only", "*/on/*")["runners"]
        assert "error" not in docker_build(images["runner-android-arm64-v9a"]["directory"])
        from orchestrator.engine.images import read_file

        assert (
            read_file(engine, "localhost/orchestrator-test:1", "/runner/executor_runner")
            == Path(runner["path"]).read_bytes()
        )
        engine.api.remove_image("localhost/orchestrator-test:1")
        (folder / "vendor/android-ndk-r98-linux.zip").write_bytes(served + b"tampered")
        assert "sha256sum" in docker_build(folder)["error"]

    @pytest.mark.long
    def test_an_archive_that_is_not_the_known_one_is_refused_and_not_stored(self, android, upstream):
        error = android.json("render", "m.yaml", "--only", "*/known/*", "--out", "known", status=3)["error"]
        known = "dfb20d396df28ca02a8c708314b814a4d961dc9074f9a161932746f815aa552f"
        assert "android-ndk-r28c-linux.zip" in error["message"] and f"not {known}" in error["message"]
        assert known in (android.folder / "known/ndk/Dockerfile").read_text()
        refused = re.search(r"SHA-256 is (\w+)", error["message"])[1]
        assert not list(android.home.glob(f"store/blobs/*/{refused}"))

    @pytest.mark.long
    def test_an_ndk_too_old_for_sme2_fails_before_compiling(self, android):
        error = android.json("build", "m.yaml", "--only", "*/old/*", status=1)["error"]
        assert "silently lost SME2" in error["message"] and "NDK r27" in error["remedy"]


@pytest.mark.long
def test_a_tree_of_a_releases_python_files_exports_the_wheels_own_bytes(source_project, sme2, tmp_path):
    """The runner is a real one too: ours, on the wheel's libraries, built as a tree's would be."""
    (wheel,) = lockfile.read(REPO / "manifests/sme2.lock").sections["amd64/sdk/v1.5.1"].packages
    tree, real = tmp_path / "executorch", re.compile(r"executorch/(lib|include)/")
    with zipfile.ZipFile(next(sme2.home.glob(f"store/blobs/*/{wheel.sha256}"))) as files:
        made_by_installing = re.compile(r"executorch/(version.py|data/|share/|exir/_serialize/\w+\.fbs)|.*\.so$")
        names = [name for name in files.namelist() if name.startswith("executorch/")]
        files.extractall(tmp_path, [name for name in names if real.match(name) or not made_by_installing.match(name)])
    (tree / "src/executorch").mkdir(parents=True)
    for name in {path.name for path in tree.iterdir()} - {"lib", "include", "src"}:
        (tree / "src/executorch" / name).symlink_to(Path("../..", name))
    cmake = """
        cmake_minimum_required(VERSION 3.29)
        project(executorch CXX)
        file(COPY lib DESTINATION .)
        add_executable(executor_runner runner.cpp)
        include_directories(SYSTEM include include/executorch/runtime/core/portable_type/c10)
        target_compile_definitions(executor_runner PRIVATE C10_USING_CUSTOM_GENERATED_MACROS ET_EVENT_TRACER_ENABLED)
        target_link_directories(executor_runner PRIVATE lib)
        target_link_libraries(executor_runner -Wl,--no-as-needed -lexecutorch executorch_etdump executorch_threadpool
          executorch_kernels_optimized executorch_kernels_quantized executorch_backend_xnnpack)
    """
    pins = 'TORCHAO_NIGHTLY_VERSION = "0.18.0"\nTORCH = "torch==2.13.0"\n'
    runner = {name: (REPO / "orchestrator/guest/build" / name).read_text() for name in ("runner.cpp", "generation.h")}
    commit(tree, "Start", {"CMakeLists.txt": cmake, **runner, "install_requirements.py": pins})
    project = source_project("real")
    shutil.copytree(REPO / "manifests/models", project.folder / "models")
    project.write(
        "m.yaml",
        f"source: {tree}\nrevisions: main\nmodels: {{cnn: models/cnn.py:build}}\n"
        "pins: {compiler: gcc-12}\n"  # The wheel's libraries need the shared C++ library, which the default links in.
        "exports: {int8: {backend: xnnpack, precision: int8}}\n"
        "experiments: {x: {preset: linux-x86_64, target: container, runs: 1}}\n",
    )
    cell = project.matrix().passed("cnn")
    assert cell["pte"]["sha256"] == sme2.first.cell("cnn", "int8", "sme2-on")["pte"]["sha256"]
    assert cell["commit"] == git(tree, "rev-parse", "HEAD") and cell["delegated_share"] > 0.5


@pytest.mark.long
def test_a_wheel_is_built_sealed_by_the_revisions_own_script(android):
    (package,) = android.json("build", "m.yaml", "--only", "*/stock/*", "--package", "wheel")["packages"]
    assert package["sealed"] and "executorch/exir/__init__.py" in zipfile.ZipFile(package["paths"][0]).namelist()
