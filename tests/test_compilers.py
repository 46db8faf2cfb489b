"""The compiler of a Linux runner from source: choosing it, locking it, and what its crash means."""

import json
import re
import runpy
from pathlib import Path

import pytest

from orchestrator.engine import containers
from orchestrator.engine.seal import Seal
from orchestrator.formats import logs
from orchestrator.pins import lockfile
from tests.elf import assert_runs_on_an_old_board, readelf
from tests.stand_in import FILES, WORK

ARM = "preset: linux-arm64, target: qemu"


def write_manifest(project, upstream, experiments, more="", revision="main"):
    toy = runpy.run_path(FILES / "executorch/exir/_serialize/toy.py")["pte"]
    project.write("m.pte", toy("format-two;3"))
    head = f"source: {upstream.url}\nrevisions: {revision}\nmodels: {{m: m.pte}}\n"
    project.write("m.yaml", f"{head}experiments: {experiments}\n{more}")


def compilers(locked):
    return [name.partition("/compiler/")[2] for name in locked["sections"] if "/compiler/" in name]


@pytest.mark.usefixtures("registries")
class TestLocking:
    def test_each_compiler_that_is_used_is_locked_and_no_other(self, project, upstream):
        pinned = "{preset: linux-x86_64, target: none, pins: {compiler: GCC-15}}"
        write_manifest(project, upstream, f"{{a: {{preset: linux-arm64, target: none}}, b: {pinned}}}")
        assert compilers(project.json("lock", "m.yaml")) == ["gcc-14/aarch64", "gcc-15/x86_64"]

    def test_a_pin_builds_a_release_from_source_since_its_libraries_cannot_honour_it(self, project, upstream):
        experiments = "{a: {preset: linux-arm64, target: none}}"
        write_manifest(project, upstream, experiments, "pins: {compiler: gcc-15}", revision="v1.5.1")
        assert compilers(project.json("lock", "m.yaml")) == ["gcc-15/aarch64"]

    def test_a_lock_with_debians_compiler_alone_serves_as_it_is_or_gains_the_default(self, project, upstream):
        write_manifest(project, upstream, "{a: {preset: linux-arm64, target: none}}")
        project.json("lock", "m.yaml")
        lock = lockfile.read(project.folder / "m.lock")
        del lock.sections[next(name for name in lock.sections if "/compiler/" in name)]
        lockfile.write(project.folder / "m.lock", lock)
        for flag in ("--locked", "--offline"):
            as_it_is = project.json("lock", "m.yaml", flag)
            assert (as_it_is["changed"], compilers(as_it_is)) == (False, [])
        assert compilers(project.json("lock", "m.yaml")) == ["gcc-14/aarch64"]
        assert lock.sections.items() <= lockfile.read(project.folder / "m.lock").sections.items()

    @pytest.mark.parametrize(
        ("more", "status", "message"),
        [
            ("pins: {compiler: gcc-14.2}", 2, "m.yaml:4: .*'gcc-14.2' is not a compiler"),
            ("pins: {compiler: gcc-99}", 3, "cannot supply .*gcc-99"),
            ("pins: {compiler: gcc-15}, cmake: {CMAKE_C_COMPILER: cc}", 2, "m.yaml:4: .* sets CMAKE_C_COMPILER"),
        ],
    )
    def test_a_pin_that_cannot_be_honoured_is_refused(self, project, upstream, more, status, message):
        write_manifest(project, upstream, f"{{a: {{preset: linux-arm64, target: none, {more}}}}}")
        assert re.search(message, project.json("lock", "m.yaml", status=status)["error"]["message"])


@pytest.mark.usefixtures("registries")
def test_an_experiments_own_pin_is_refused_where_it_would_be_ignored(project, upstream):
    experiments = "{a: {preset: android-arm64-v9a, target: none, pins: {compiler: clang-18}}}"
    write_manifest(project, upstream, experiments)
    assert "builds no Linux runner" in project.json("lock", "m.yaml", status=2)["error"]["message"]


def test_an_error_in_the_code_is_no_crash_whatever_it_says():
    assert logs.compiler_crash('a.c:1:2: error: #error "a.c: internal compiler error: not really"\n') is None


class TestACrash:
    @pytest.fixture(scope="class")
    @staticmethod
    def project(source_project, upstream):
        made = source_project("crash")
        write_manifest(made, upstream, f"{{old: {{{ARM}}}}}", "pins: {compiler: gcc-12}")
        return made

    def test_is_an_error_of_the_toolchain_with_a_remedy(self, project):
        outcome = project.matrix()
        cell = outcome.cell("old")
        assert (outcome.status, cell["status"]) == (3, "error")
        assert re.search(r"compiler crashed: .*kai\.c.* in vect_transform_reduction", cell["reason"])
        assert "`pins`: `compiler`" in cell["remedy"]
        assert "during GIMPLE pass" in Path(re.search(r"Its log is (.*)\.$", cell["remedy"])[1]).read_text()

    @pytest.mark.parametrize("question", [[], pytest.param(["--metric", "runner_size"], marks=pytest.mark.long)])
    def test_stops_a_bisect_with_no_verdict(self, project, upstream, question):
        ends = ["--good", upstream.second, "--bad", upstream.one_file]
        assert "compiler crashed" in project.json("bisect", "m.yaml", *ends, *question, status=3)["error"]["message"]


def test_debians_compilers_are_whole_in_the_image_that_builds_from_source(engine, source_project, upstream, tmp_path):
    """Its preset turns the runner on, which must configure even though nothing will run."""
    project = source_project("whole compilers")
    write_manifest(project, upstream, "{a: {preset: linux-arm64, target: none}}")
    (runner,) = project.json("build", "m.yaml")["runners"]
    statement = json.loads(Path(f"{runner['path']}.intoto.json").read_text())
    (image,) = set(re.findall(r"localhost/orchestrator/compiler:\w+", json.dumps(statement)))
    script = """set -e; echo 'int main() {}' > a.cpp
    for machine in aarch64 x86_64; do for flag in -flto -fsanitize=address -static -fuse-ld=gold; do
      $machine-linux-gnu-g++ $flag a.cpp -o /out/$machine$flag; done; done"""
    ended = containers.run(engine, Seal(image, ["sh", "-c", script], {}, {}, tmp_path, 300))
    assert ended.status == 0, ended.log.decode()
    assert len([*tmp_path.glob("*64-*")]) == 8


@pytest.mark.long
def test_gcc_and_clang_are_compared_on_a_runner_that_uses_the_cpp_library(source_project, upstream):
    cmake = (FILES / "executorch/CMakeLists.txt").read_text() + "target_sources(executor_runner PRIVATE greet.cpp)\n"
    greet = "".join(f"#include <{header}>\n" for header in ("filesystem", "iomanip", "iostream", "regex", "thread"))
    greet += 'static bool greeted{std::cerr << std::setw(20) << "Hello from C++" << std::endl};\n'
    upstream.branch("with-cpp", upstream.second, {"CMakeLists.txt": cmake, "greet.cpp": greet})
    project = source_project("two compilers")
    arm = f"{ARM}, cmake: {{CMAKE_EXE_LINKER_FLAGS: '-Wl,--defsym=own_flag=1'}}"
    experiments = f"{{gcc: {{{arm}}}, clang: {{{arm}, pins: {{compiler: clang-18}}}}}}"
    write_manifest(project, upstream, experiments, "compare: {baseline: gcc, candidate: clang}", "with-cpp")
    outcome = project.matrix()
    for name, compiler in (("gcc", "GNU 14."), ("clang", "Clang 18.")):
        cell = outcome.passed(name)
        assert cell["runner"]["toolchain"]["compiler"].startswith(compiler)
        assert "Hello from C++" in Path(cell["log"]).read_text()
        symbols = readelf("--symbols", "--wide", cell["runner"]["path"])
        assert "kai_run_largest_bf16_neon" in symbols and "own_flag" in symbols
        assert_runs_on_an_old_board(cell["runner"])
    assert outcome.comparisons[0]["differences"] == ["compiler"]

    upstream.branch("crashes-clang", upstream.second, {WORK: "#pragma clang __debug crash\n"})
    crashed = project.matrix("--revision", "crashes-clang", "--only", "*/clang/*").cell("clang")
    assert (crashed["status"], crashed["reason"].partition(":")[0]) == ("error", "the compiler crashed")
