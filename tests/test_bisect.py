"""`bisect` and `compat` from the command line, really building a history of the stand-in upstream."""

import json
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from orchestrator import workflows
from orchestrator.errors import InputError
from tests.stand_in import FILES, WORK, commit, git
from tests.support import NATIVE

TITLE = "Add <script>a header</script> | `x` [y](z) \x1b[31m"
VELA = "backends/arm/requirements-arm-ethos-u.txt"
ARM, HOST = ["--only", "*/arm/*"], ["--only", "*/host/*"]


@pytest.fixture(scope="module")
def history(upstream):
    """Between the named commits lie ones that change documents alone.

    start ─ slower ─ globbed ─ broken ─ mended ─ pinned ─ shadowed ─ unshadowed ─ main
      └ v1.5.1
    """
    url, made = upstream.origins / "bisected", {}
    git(upstream.origins, "clone", "-q", "--no-tags", upstream.url, url)
    git(url, "checkout", "-qB", "main", upstream.first)
    work, cmake = ((FILES / "executorch" / name).read_text() for name in (WORK, "CMakeLists.txt"))
    globbing = cmake + "file(GLOB extra runtime/extra/*.c)\ntarget_sources(executor_runner PRIVATE ${extra})\n"
    changes = {
        "start": {"CMakeLists.txt": globbing, "runtime/extra/README": ""},
        "slower": {WORK: (work := work.replace("20000", "2000000"))},
        "globbed": {"runtime/extra/table.c": "char table[200000] = {1};\n"},
        "broken": {WORK: "oops\n"},
        "mended": {WORK: work},
        "pinned": {"install_requirements.py": (url / "install_requirements.py").read_text() + "# The same pins.\n"},
        # No file that the build has read changes. The compiler finds this one before the generated one.
        "shadowed": {"examples/format.h": '#define FORMAT "another"\n', VELA: "ethos-u-vela == 6.0.0\n"},
        "unshadowed": {"examples/format.h": None},
    }
    for name, files in changes.items():
        links = {"third-party/unneeded": "1" * 40} if name == "shadowed" else {}
        made[name] = commit(url, TITLE if name == "shadowed" else name, files, links)
        made[f"after_{name}"] = [commit(url, "Document", {"scripts/notes.md": f"{name} {n}"}) for n in range(3)][-1]
    git(url, "checkout", "-q", "--detach", made["start"])
    git(url, "tag", "v1.5.1", commit(url, "Release", {"scripts/release.md": ""}))
    git(url, "checkout", "-q", "--orphan", "unrelated")
    commit(url, "Start again")
    git(url, "checkout", "-q", "main")
    return SimpleNamespace(url=url, **made)


@pytest.fixture(scope="module")
def project(source_project, history):
    made = source_project("my bisect")
    made.write(
        "m.yaml",
        f"""\
        source: {history.url}
        models: {{triple: 'executorch:examples/models/triple.py:build'}}
        exports: {{fp32: {{backend: xnnpack}}}}
        experiments:
          arm: {{preset: linux-arm64, target: qemu}}
          host: {{preset: {NATIVE}, target: container, runs: 30, warmup: 1}}
        """,
    )
    made.json("lock", "m.yaml", "--revision", "main")
    made.lock_before = (made.folder / "m.lock").read_bytes()
    return made


def bisect(project, good, bad, *arguments, status=0):
    return project.json("bisect", "m.yaml", "--good", good, "--bad", bad, *arguments, status=status)


def executed(found, *kinds):
    return [(each["kind"], each["label"]) for each in found["steps"] if not each["cached"] and each["kind"] in kinds]


def verdicts(found):
    return {each["revision"]: each["verdict"] for each in found["tested"]}


@pytest.fixture(scope="module")
def resumed(project, history):
    """A bisect of the outcome that is killed once it has met a broken commit, and is started again."""
    arguments = ["--good", "1.5.1", "--bad", history.after_shadowed, *ARM, "--out", "resumed"]
    said = ""
    with project.start("bisect", "m.yaml", *arguments) as process:
        for text in process.stderr:
            said += text
            if " is untestable" in text:
                process.kill()
                break
    assert process.wait() == -9, said
    return SimpleNamespace(said=said, found=project.json("bisect", "m.yaml", *arguments))


class TestAFault:
    def test_it_names_the_commit_that_only_added_a_header_and_confirms_it_by_its_parent(self, resumed, history):
        found = resumed.found
        assert (found["first"], found["suspects"], found["parent"]) == (history.shadowed, [], history.after_pinned)
        assert [verdicts(found)[each] for each in (history.after_pinned, history.shadowed)] == ["good", "bad"]
        assert (found["blamed"][0]["title"], found["files"]) == (TITLE, ["examples/format.h"])

    def test_a_tag_on_its_own_branch_is_searched_through_the_merge_base(self, resumed, history):
        assert [(each["role"], each["verdict"]) for each in resumed.found["tested"][:3]] == [
            ("good end", "good"), ("bad end", "bad"), ("merge base", "good"),
        ]  # fmt: skip
        assert resumed.found["tested"][2]["commit"] == history.start

    def test_started_again_it_repeats_no_step_not_even_a_failed_one(self, resumed):
        finished = set(re.findall(r"^(?:done|failed) +(export|runner|run) (\S+)", resumed.said, re.MULTILINE))
        assert len(finished) >= 6 and "untestable" in verdicts(resumed.found).values()
        assert finished.isdisjoint(executed(resumed.found, "export", "runner", "run"))
        assert re.search(r"\d+ candidates, about \d steps? left", resumed.said)

    def test_crossing_shows_that_the_runtime_changed(self, resumed, history):
        crossed = {(each["exported_by"], each["run_by"]): each["verdict"] for each in resumed.found["crossings"]}
        old, new = history.after_pinned, history.shadowed
        assert (resumed.found["side"], crossed) == ("runtime", {(new, old): "good", (old, new): "bad"})

    def test_it_tells_the_pins_and_submodules_that_moved(self, resumed):
        assert resumed.found["pins"] == [{"input": "vela", "before": "5.1.0", "after": "6.0.0"}]
        assert [(each["input"], each["after"]) for each in resumed.found["submodules"]] == [
            ("third-party/unneeded", "1" * 40)
        ]

    def test_the_bug_report_keeps_the_title_as_text_and_its_command_shows_the_fault(self, resumed, project):
        report = (project.folder / "resumed/bug-report.md").read_text()
        assert r"\<script\>a header\</script\> \| \`x\` \[y\](z) \\x1b\[31m" in report
        assert "## Deliberate mismatches" in report and "\x1b" not in report
        command = re.search(r"^orchestrator (matrix .*)$", report, re.MULTILINE)[1]
        lock = (project.folder / "m.lock").read_bytes()
        assert lock == project.lock_before
        again = project.json(*shlex.split(command), status=1)
        assert [cell["status"] for cell in again["cells"]] == ["passed", "failed"]
        assert executed(again, "export", "runner") == []

    def test_one_build_is_recorded_under_every_commit_that_it_holds_for(self, resumed, project, history):
        release = resumed.found["tested"][0]["commit"]
        records = project.json("store", "ls")["records"]
        assert {each["kind"] for each in records if {release, history.start} <= set(each["commits"])} == {
            "export", "runner", "run",
        }  # fmt: skip


def test_untestable_commits_beside_the_culprit_are_suspects_and_cost_one_build(resumed, project, history):
    skip = f"{history.after_broken[:10]}..{history.after_pinned[:10]}"
    found = bisect(project, history.after_globbed, history.shadowed, *ARM, "--skip", skip)
    between = git(history.url, "rev-list", "--reverse", f"{history.after_globbed}..{history.shadowed}").split()
    assert (found["first"], found["suspects"]) == (None, between)
    assert list(verdicts(found).values()).count("untestable") == 4 and history.mended not in verdicts(found)
    assert len(executed(found, "runner")) == 1
    folders = [each["directory"] for each in found["tested"] if each["verdict"] == "untestable"]
    assert all("oops" in Path(folder, "build.log").read_text() for folder in folders)


def test_it_finds_a_fix_as_well(resumed, project, history):
    assert bisect(project, history.shadowed, history.after_unshadowed, *ARM)["first"] == history.unshadowed


class TestMetrics:
    def test_runner_size_sees_a_file_that_a_glob_picks_up_and_exports_nothing(self, resumed, project, history):
        found = bisect(project, history.start, history.after_globbed, *ARM, "--metric", "runner_size")
        assert (found["first"], found["side"]) == (history.globbed, "runtime")
        assert {each["kind"] for each in found["steps"]} <= {"image", "runner"}

    def test_pte_size_builds_no_runner(self, project, upstream):
        found = bisect(project, upstream.first, f"{upstream.url}#pr/7", *ARM, "--metric", "pte_size")
        assert (found["first"], found["side"], found["files"]) == (upstream.request, "export", ["schema/program.fbs"])
        assert {each["kind"] for each in found["steps"]} <= {"image", "export"}
        assert f"{upstream.url}#{upstream.request}" in found["commands"][-1], "another store could not fetch it"

    def test_an_emulated_cost_is_labelled_and_plotted(self, resumed, project, history):
        done = project.run("bisect", "m.yaml", "--good", "v1.5.1", "--bad", history.globbed, *ARM, "--metric", "cost")
        assert f"{history.slower[:12]} is the first commit that behaves like the bad end" in done.stdout
        assert re.search(r"bad +█{20} +[\d,]+ emulated instructions", done.stdout) and "not latency" in done.stdout
        folder = project.folder / "out/m/bisect"
        points = ElementTree.parse(folder / "plot.svg").findall(".//{*}circle")
        assert len(points) == len(json.loads((folder / "bisect.json").read_text())["tested"]) >= 3

    @pytest.mark.long
    def test_a_commit_is_timed_beside_an_end_unless_its_bytes_have_been_timed(self, project, history):
        found = bisect(project, history.start, history.after_globbed, *HOST, "--metric", "cost")
        assert (found["first"], found["unit"], found["side"]) == (history.slower, "measured ms", "runtime")
        timed = [each["role"] for each in found["tested"] if not each["cached"]]
        assert timed == ["good end", "bad end", None] and len(found["tested"]) > 3


class TestTheUsersCommand:
    def test_it_gets_the_cells_files_and_is_asked_once_for_the_same_bytes(self, resumed, project, history):
        project.write(
            "my check.sh",
            """\
            echo asked | tee -a asked.txt
            grep -q format-one "$ORCHESTRATOR_PTE" && grep -q '"status"' "$ORCHESTRATOR_RESULT" || exit 125
            test "$(wc -c < "$ORCHESTRATOR_RUNNER")" -lt 200000 || kill -ABRT $$
            """,
        )
        found = bisect(project, history.start, history.after_globbed, *ARM, "--run", "sh 'my check.sh'")
        assert found["first"] == history.globbed and "status 134" in found["tested"][1]["seen"]
        assert (project.folder / "asked.txt").read_text() == "asked\n" * 3
        assert shlex.split(found["commands"][-1])[-3] == "--run=sh 'my check.sh'"

    @pytest.mark.parametrize(
        ("command", "status", "said"),
        [("exit 125", 2, "cannot be tested"), ("./absent", 2, "could not be started"), ("exit 255", 3, "stopped")],
    )
    def test_a_status_that_is_no_verdict_names_no_culprit(self, resumed, project, history, command, status, said):
        error = bisect(project, history.start, history.globbed, *ARM, "--run", command, status=status)["error"]
        assert said in error["message"]


class TestRefusals:
    def test_ends_that_behave_alike_are_shown_with_their_values(self, resumed, project, history):
        error = bisect(project, history.start, "v1.5.1", *ARM, "--metric", "max_error", status=2)["error"]
        assert error["message"] == f"the ends behave alike ({history.start}: 0; v1.5.1: 0)"

    @pytest.mark.long
    def test_a_step_that_is_killed_from_outside_is_no_verdict(self, project, history):
        project.write("killed.py", "import os\ndef build(): os.kill(os.getpid(), 9)\n")
        manifest = (project.folder / "m.yaml").read_text()
        project.write("killed.yaml", manifest.replace("executorch:examples/models/triple.py", "killed.py"))
        shutil.copy(project.folder / "m.lock", project.folder / "killed.lock")
        refusal = project.json(
            "bisect", "killed.yaml", "--good", history.start, "--bad", history.mended, *ARM, status=3
        )
        assert "was killed" in refusal["error"]["message"]

    def test_a_fault_of_the_disk_is_no_verdict_and_the_bisect_goes_on_once_it_is_mended(
        self, resumed, project, history
    ):
        arguments = (history.mended, history.after_shadowed, *ARM, "--out", "blocked")
        in_the_way = project.write(f"blocked/{history.shadowed}-{history.shadowed[:12]}/out_triple/runs", "")
        assert f"while testing {history.shadowed}" in bisect(project, *arguments, status=3)["error"]["message"]
        in_the_way.unlink()
        found = bisect(project, *arguments)
        assert (found["first"], executed(found, "run")) == (history.shadowed, [])

    @pytest.mark.parametrize(
        ("arguments", "said"),
        [
            ({"good": "unrelated"}, "the histories are unrelated"),
            ({"good": "main~0"}, "the ends behave alike: both are"),
            ({"only": []}, "2 are selected: triple/fp32/arm/t1, triple/fp32/host/t1"),
            ({"releases": True}, "'main' is no release"),
            ({"releases": True, "good": "1.4.1", "bad": "1.5.1"}, "compiles nothing.* needs a build of v1.4.1"),
            ({"metric": "size"}, "unknown metric 'size'"),
            ({"metric": "cost", "run": "true"}, "ask different questions"),
            ({"skip": ["main..main~3"]}, "holds nothing"),
        ],
    )
    def test_what_cannot_be_searched_is_refused_before_any_step(self, project, tmp_path, arguments, said):
        usual = {"good": "v1.5.1", "bad": "main", "only": ARM[1:], "out": tmp_path / "out"}
        with pytest.raises(InputError, match=said):
            workflows.bisect(project.folder / "m.yaml", **usual | arguments)
        assert not list(tmp_path.glob("home/store/records/*"))


@pytest.mark.long
def test_a_build_with_a_program_that_escapes_the_watch_holds_for_its_own_commit_alone(project, history):
    git(history.url, "checkout", "-q", "-b", "unwatched", history.start)
    cmake = (history.url / "CMakeLists.txt").read_text()
    cmake += 'execute_process(COMMAND env -i sh -c "cat ${CMAKE_SOURCE_DIR}/setup.py")\n'
    commits = [commit(history.url, "Change", files) for files in ({"CMakeLists.txt": cmake}, {"scripts/new.md": ""})]
    git(history.url, "checkout", "-q", "main")
    done = project.run("bisect", "m.yaml", "--good", commits[0], "--bad", commits[1], *ARM, "--metric", "runner_size")
    assert re.findall(r"done +runner (\w+)", done.stderr) == commits and "the ends behave alike" in done.stderr


def test_compat_runs_every_export_on_every_runner(resumed, project, history, upstream):
    revisions = ["--revision", history.start, "--revision", f"{upstream.url}#pr/7"]
    done = project.run("compat", "m.yaml", *revisions, *ARM)
    grid = [re.findall(r"(?:passed|failed)\*?", line) for line in done.stdout.splitlines()[2:4]]
    assert (done.returncode, grid) == (0, [["passed", "failed*"], ["failed*", "passed"]])
    assert "This is no .pte of format-pr" in done.stdout
    crossed = json.loads((project.folder / "out/m/compat/compat.json").read_text())["pairings"][1]
    assert crossed["mismatch"] and crossed["result"]["notes"][-1].startswith("Deliberate mismatch")
