"""From what a user types to a commit, its pins and its submodules. Real git, and no engine."""

import itertools
import shutil

import pytest

from orchestrator import workflows
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.pins import lockfile
from tests.mirror import serving
from tests.stand_in import WORK, XNNPACK, Upstream, commit, git, gitmodules, write
from tests.support import REPO, fingerprint


@pytest.fixture
def own(tmp_path):
    """An upstream that the test may change."""
    return Upstream(tmp_path / "origins")


def commit_of(revision, upstream):
    return workflows.pins(revision, source=upstream.url).commit


class TestNames:
    def test_each_form_names_its_commit(self, upstream):
        tag = git(upstream.url, "rev-parse", "v1.4.1^{commit}")
        forms = {
            "main": upstream.second,
            "HEAD": upstream.second,
            "main~2": upstream.old,
            "release/1.4": tag,
            "1.4.1": tag,
            "tags/v1.4.1": tag,
            upstream.first.upper(): upstream.first,
            upstream.one_file[:7]: upstream.one_file,
            "pr/7": upstream.request,
            "pr/7^base": upstream.first,
            f"{upstream.url}#one-file": upstream.one_file,
        }
        assert {typed: commit_of(typed, upstream) for typed in forms} == forms

    def test_a_fork_is_named_by_its_owner_and_shares_the_one_mirror(self, own, project):
        fork = own.origins.parent / "alice/executorch"
        shutil.copytree(own.url, fork, symlinks=True)
        theirs = commit(fork, "Mine", {"README": "forked"})
        assert (commit_of("alice:main", own), commit_of("main", own)) == (theirs, own.second)
        assert [path.parent.name for path in project.home.rglob("HEAD") if (path.parent / "objects").is_dir()] == [
            "git"
        ]
        with pytest.raises(InputError, match="unknown revision"):
            commit_of(theirs[:8], own)

    def test_the_base_of_a_request_is_on_the_branch_that_it_is_aimed_at_even_once_merged(self, own):
        release = git(own.url, "rev-parse", "release/1.4")
        head = own.branch("refs/pull/8/head", release, {"fix": "1"})
        merge = git(own.url, "commit-tree", f"{head}^{{tree}}", "-p", release, "-p", head, "-m", "Trial")
        git(own.url, "update-ref", "refs/pull/8/merge", merge)
        git(own.url, "merge", "-q", "-s", "ours", own.request)
        assert (commit_of("pr/8^base", own), commit_of("pr/7^base", own)) == (release, own.first)

    @pytest.mark.parametrize(
        ("typed", "message", "remedy"),
        [
            ("mian", "unknown revision 'mian'", "Did you mean 'main'?"),
            ("pr/9", "unknown revision 'pr/9'", "pr/123"),
            ("abcdef1", "unknown revision", "commit"),
            ("a" * 40, "unknown revision", "commit"),
            ("main~9", "no ancestor ~9", "its history"),
            ("$(touch${IFS}x)", "unknown revision", "branch"),
        ],
    )
    def test_an_unknown_one_is_refused_with_a_remedy(self, upstream, project, typed, message, remedy):
        error = project.json("pins", typed, "--source", upstream.url, status=2)["error"]
        assert message in error["message"] and remedy in error["remedy"]
        assert not list(project.folder.iterdir())

    def test_an_ambiguous_one_is_refused_with_all_that_it_could_be(self, own):
        git(own.url, "tag", "one-file", own.first)
        with pytest.raises(InputError, match="ambiguous: it names refs/tags/one-file and refs/heads/one-file"):
            commit_of("one-file", own)
        assert commit_of("heads/one-file", own) == own.one_file
        git(own.url, "branch", own.first[:7], own.second)
        with pytest.raises(InputError, match=f"ambiguous: .* and commit {own.first}"):
            commit_of(own.first[:7], own)

    def test_two_commits_with_one_prefix_are_ambiguous(self, own):
        stream = "".join(f"commit refs/heads/many\ncommitter x <x@x.invalid> {n} +0000\ndata 0\n" for n in range(1500))
        git(own.url, "fast-import", "--quiet", given=stream)
        commits = sorted(git(own.url, "rev-list", "many").split())
        a, b = next((a, b) for a, b in itertools.pairwise(commits) if a[:4] == b[:4])
        with pytest.raises(InputError, match=f"ambiguous(?=.*{a})(?=.*{b})"):
            commit_of(a[:4], own)

    def test_a_source_that_is_down_is_the_infrastructures_fault_and_shows_no_password(self, monkeypatch):
        monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "http")
        with serving() as server, pytest.raises(InfrastructureError, match="could not fetch") as refusal:
            workflows.pins("main", source=server.url.replace("//", "//me:secret@") + "/x")
        assert "secret" not in refusal.value.message


class TestPins:
    def test_the_oldest_forms(self, upstream, project):
        assert project.json("pins", "v1.0.1", "--source", upstream.url) == {
            "commit": git(upstream.url, "rev-parse", "release/1.0"),
            "uncommitted": [],
            "pins": {
                "python": ">=3.10,<3.13",
                "cmake": ">=3.29,<4.0.0",
                "torch": "2.9.0",
                "torchao": "0.14.0",
                "ndk": "r27b",
                "vela": "4.4.1",
                "tosa-tools": "v2025.07.1",
                "zephyr-sdk": "0.17.2",
                "gnu-arm": "13.3.rel1",
                "corstone-300": "11.22_20",
                "corstone-320": "11.27_25",
                "ethos-u": "25.05",
                "cmsis-nn": "v7.0.0",
                "xnnpack": upstream.parts["XNNPACK"],
                "kleidiai": "1.21.0",
            },
        }

    @pytest.mark.parametrize(
        ("revision", "expected"),
        [
            ("v1.1.0", {"torch": "2.10.0", "torchao": ">=0.17.0", "tosa-tools": "v2025.11.0", "zephyr": "v4.3.0"}),
            ("nightly", {"torch": "2.11.0.dev20251222"}),
            ("v1.4.1", {"torch": "2.13.0", "torchao": "0.18.0.dev20260729", "tosa-tools": "2026.5.0", "vela": "5.1.0"}),
        ],
    )
    def test_the_later_forms_and_their_traps(self, upstream, revision, expected):
        assert expected.items() <= workflows.pins(revision, source=upstream.url).pins.items()


class TestACheckout:
    @pytest.fixture
    def checkout(self, upstream, tmp_path):
        return upstream.clone(tmp_path / "my é checkout")

    def test_a_clean_one_is_its_commit_even_if_shallow_and_without_submodules(self, upstream, tmp_path):
        git(tmp_path, "clone", "-q", "--depth=1", f"file://{upstream.url}", "shallow")
        found = workflows.pins(str(tmp_path / "shallow"))
        assert (found.commit, found.uncommitted, found.pins["kleidiai"]) == (upstream.second, (), "1.21.0")

    def test_every_kind_of_change_is_part_of_its_identity_and_undoing_it_restores_that(self, checkout, upstream):
        changes = [
            lambda: write(checkout, {WORK: "edited"}),
            lambda: write(checkout, {"new folder/-new\nfile": "untracked"}),
            lambda: write(checkout, {"torch_pin.py": None}),
            lambda: (checkout / "setup.py").chmod(0o755),
            lambda: git(checkout, "mv", "CMakePresets.json", "renamed.json"),
            lambda: (shutil.rmtree(checkout / "zephyr"), write(checkout, {"zephyr": "now a file"})),
            lambda: write(checkout / "extension/llm/tokenizers/third-party/re2", {"README": "two submodules deep"}),
            lambda: git(checkout / XNNPACK, "checkout", "-q", upstream.newer_xnnpack),
        ]
        seen = [upstream.second]
        for change in changes:
            change()
            before = fingerprint(checkout)
            found = workflows.pins(str(checkout))
            assert found.commit not in seen and fingerprint(checkout) == before
            seen.append(found.commit)
        assert "extension/llm/tokenizers/third-party/re2/README" in found.uncommitted
        assert (found.pins["xnnpack"], workflows.pins(str(checkout)).commit) == (upstream.newer_xnnpack, seen[-1])
        git(checkout, "reset", "-q", "--hard", "--recurse-submodules")
        git(checkout, "clean", "-qfd")
        assert workflows.pins(str(checkout)).commit == upstream.second

    def test_ignored_files_our_own_outputs_and_the_lock_are_no_part_of_it(self, checkout, upstream):
        write(checkout, {".git/info/exclude": "cmake-out\n", "cmake-out/x": "", "out/.orchestrator": "", "out/y": ""})
        write(
            checkout,
            {
                "m.yaml": manifest(upstream, ".", "{preset: linux-arm64, target: qemu}"),
                "m.lock": "version: 1\nrevisions: {}\nsections: {}\n",
            },
        )
        assert [cell.commit for cell in workflows.plan(checkout / "m.yaml")] == [upstream.second]

    def test_a_folder_that_is_no_checkout_is_refused(self, tmp_path):
        with pytest.raises(InputError, match="is no git checkout"):
            workflows.pins(str(tmp_path))


def manifest(upstream, revisions, experiment="{preset: linux-x86_64, target: none}"):
    return (
        f"source: {upstream.url}\nrevisions: [{revisions}]\nexperiments:\n  x: {experiment}\n"
        "models: {triple: 'executorch:examples/models/triple.py'}\nexports: {fp32: {backend: xnnpack}}\n"
    )


class TestLocking:
    @pytest.fixture
    def locking(self, project, registries):
        project.lock = lambda *flags, status=0: project.json("lock", "m.yaml", *flags, status=status)
        return project

    @pytest.mark.long
    def test_a_branch_moves_only_on_update_and_a_base_stays_with_its_head(self, locking, own):
        locking.write("m.yaml", manifest(own, "main, pr/7"))
        assert locking.lock()["commits"] == {"main": own.second, "pr/7": own.request}
        moved = commit(own.url, "Later")
        own.branch("refs/pull/7/head", moved)
        locking.write("m.yaml", manifest(own, "main, pr/7, pr/7^base"))
        assert locking.lock()["commits"] == {"main": own.second, "pr/7": own.request, "pr/7^base": own.first}
        shutil.rmtree(locking.home)
        assert locking.lock("--locked")["commits"]["main"] == own.second
        done = locking.run("lock", "m.yaml", "--update")
        assert f"moved main from {own.second[:12]} to {moved[:12]}" in done.stderr
        assert lockfile.read(locking.folder / "m.lock").commits["pr/7^base"] == moved

    def test_another_source_makes_the_lock_stale(self, locking, own, tmp_path):
        locking.write("m.yaml", text := manifest(own, "main"))
        locking.lock()
        git(own.origins, "clone", "-q", own.url, fork := own.origins / "fork")
        ahead = commit(fork, "Only in the fork")
        locking.write("m.yaml", text.replace(str(own.url), str(fork)))
        assert "stale: it has no current main" in locking.lock("--locked", status=2)["error"]["message"]
        assert locking.lock()["commits"] == {"main": ahead}
        assert not locking.lock("--locked")["changed"]

    def test_the_base_of_a_closed_request_may_be_on_a_release_branch(self, locking, own):
        own.branch("refs/pull/9/head", release := git(own.url, "rev-parse", "release/1.4"))
        assert locking.json("pins", "pr/9^base", "--source", own.url)["commit"] == release

    def test_a_nightly_gets_the_nearest_release_and_locked_refuses_only_a_new_substitute(self, locking, own):
        locking.write("m.yaml", manifest(own, "nightly"))
        said = "torch 2.13.0+cpu is used in place of 2.11.0.dev20251222"
        assert said in locking.run("lock", "m.yaml").stderr
        text = (locking.folder / "m.lock").read_text()
        assert said in text and "version: 3" in text
        assert not locking.lock("--locked")["changed"]
        later = own.branch("later", "nightly", {"torch_pin.py": 'TORCH_VERSION = "2.11.0"\nNIGHTLY_VERSION = "dev2"\n'})
        locking.write("m.lock", text.replace(git(own.url, "rev-parse", "nightly"), later))
        assert "torch-2.11.0.dev2/" in locking.lock("--locked", status=2)["error"]["message"]

    def test_only_the_submodules_that_the_preset_needs_are_fetched(self, locking, own):
        for name in ("unneeded", "tokenizers", "eigen"):
            shutil.rmtree(own.origins / name)
        locking.write("m.yaml", manifest(own, "main", "{preset: linux-small, target: none}"))
        locking.lock()
        locking.write("m.yaml", manifest(own, "main", "{preset: linux, target: none}"))
        error = locking.lock(status=2)["error"]
        assert error["message"].startswith("m.yaml:4: submodule extension/llm/tokenizers cannot be fetched")

    @pytest.mark.parametrize(
        ("files", "links", "message"),
        [
            ({}, {XNNPACK: "1" * 40}, f"submodule {XNNPACK} is commit {'1' * 40}, which"),
            ({".gitmodules": gitmodules({XNNPACK: "../XNNPACK"})}, {}, "has no address"),
            ({".gitmodules": gitmodules({XNNPACK: "--upload-pack=x"})}, {}, "which is not followed"),
            ({"install_requirements.py": "", "torch_pin.py": None}, {}, "odd names no torch"),
        ],
    )
    def test_a_commit_that_cannot_be_built_is_refused_and_nothing_is_locked(self, locking, own, files, links, message):
        own.branch("odd", "main", files, links)
        locking.write("m.yaml", manifest(own, "odd"))
        assert message in locking.lock(status=2)["error"]["message"]
        assert not (locking.folder / "m.lock").exists() and locking.json("store", "ls")["records"] == []

    @pytest.mark.parametrize(
        ("experiment", "message"),
        [
            ("{preset: nosy, target: none}", "executorch:CMakePresets.json:20: $env{HOME} is not set"),
            ("{preset: linus, target: none}", "m.yaml:4: unknown preset 'linus'"),
            ("{preset: linux, target: none, submodules: third-party/x}", "has no submodule 'third-party/x'"),
            ("{preset: mac-arm64, target: mac}", "m.yaml:4: preset 'mac-arm64' is built on a Mac"),
            ("{preset: python, target: container}", "'main' is no release"),
        ],
    )
    def test_an_experiment_that_the_revision_cannot_serve_is_refused(self, locking, upstream, experiment, message):
        locking.write("m.yaml", manifest(upstream, "main", experiment))
        assert message in locking.lock(status=2)["error"]["message"]

    def test_a_variable_that_prebuilt_libraries_cannot_honour_builds_the_wheels_commit(self, locking, upstream):
        """The stand-in wheel of 1.5.1 records `first`."""
        locking.write(
            "m.yaml", manifest(upstream, "v1.5.1").replace("executorch:examples/models/triple.py", "net.py:build")
        )
        locking.write("net.py", "def build(): ...")
        assert not any("/source/" in name for name in locking.lock()["sections"])
        text = (locking.folder / "m.yaml").read_text()
        locking.write("m.yaml", text.replace("none}", "none, cmake: {CMAKE_BUILD_TYPE: Debug}}"))
        locked = locking.lock()
        assert any("/source/" in name for name in locked["sections"]) and locked["commits"] == {
            "v1.5.1": upstream.first
        }


@pytest.mark.parametrize("name", ["android", "mac", "sme2"])
def test_the_shipped_manifests_pass_plan(name):
    assert len(workflows.plan(REPO / f"manifests/{name}.yaml")) > 1
