"""Fingerprints of what a step read in a commit: another commit shares them exactly when it could not tell."""

import pytest

from orchestrator.graph.commits import MountedCommits
from orchestrator.sources.git import Mirror
from orchestrator.store.local import open_store
from tests.stand_in import commit, git, write

FILES = dict.fromkeys(["a.c", "big.bin", "ops/one.c", "one/x.py", "two/x.py", "include/old.h", "docs/a.md"], "text")
SEEN = {
    "/src/tree/../tree/a.c": ["read"],
    "/src/tree/big.bin": ["found"],
    "/src/tree/ops": ["read"],
    "/src/tree/package/x.py": ["read"],
    "/src/tree/include/stdio.h": ["absent"],
    "/src/tree/gen/deep/config.h": ["absent"],
    "/src/tree/part/used.c": ["read"],
    "/src/tree/part/bin/made": ["read"],
    "/src/sys/types.h": ["absent"],
}


def link(folder, name, target):
    git(folder, "rm", "-rq", name)
    (folder / name).symlink_to(target)


MATTERS = {
    "a file is edited": lambda tree, _: write(tree, {"a.c": "txet"}),
    "a file is removed": lambda tree, _: write(tree, {"a.c": None}),
    "a file becomes executable": lambda tree, _: (tree / "a.c").chmod(0o755),
    "a measured file grows": lambda tree, _: write(tree, {"big.bin": "longer"}),
    "a glob's folder gains a file": lambda tree, _: write(tree, {"ops/two.c": ""}),
    "a header shadows the system's": lambda tree, _: write(tree, {"include/stdio.h": ""}),
    "a header appears in a new folder": lambda tree, _: write(tree, {"gen/deep/config.h": ""}),
    "a searched folder becomes a link": lambda tree, _: link(tree, "include", "docs"),
    "a link is retargeted": lambda tree, _: link(tree, "package", "two"),
    "a file behind a link is edited": lambda tree, _: write(tree, {"one/x.py": "txet"}),
    "a submodule moves, in a file that was read": lambda _, part: write(part, {"used.c": "new"}),
}
DOES_NOT = {
    "a document is edited": lambda tree, _: write(tree, {"docs/a.md": "new"}),
    "a neighbour appears": lambda tree, _: write(tree, {"include/new.h": "", "b.c": ""}),
    "a listed file that was not read is edited": lambda tree, _: write(tree, {"ops/one.c": "new"}),
    "a submodule moves, in other files": lambda _, part: write(part, {"unused.c": "new"}),
}


@pytest.fixture
def seen_now(tmp_path):
    """Commits both repositories as they are, and gives what a step would have mounted."""
    write(tmp_path / "tree", FILES)
    (tmp_path / "tree/package").symlink_to("one")
    write(tmp_path / "part", {"used.c": "old", "unused.c": "old"})
    with open_store(tmp_path / "home") as store:
        mirror = Mirror(store)

        def now():
            part = commit(tmp_path / "part", "Change")
            tree = commit(tmp_path / "tree", "Change", links={"part": part})
            for name, made in (("part", part), ("tree", tree)):
                assert mirror.fetch(str(tmp_path / name), made, name)
            return MountedCommits(mirror.folder, {"/src/tree": tree, "/src/tree/part": part}, ["/src/tree/part/bin"])

        yield now


def differs(commits, reads):
    return any(commits.state(path, was) != was for path, was in reads.items())


@pytest.mark.parametrize("what", MATTERS | DOES_NOT)
def test_a_commit_is_a_miss_exactly_when_the_step_could_have_seen_its_change(seen_now, tmp_path, what):
    reads = seen_now().settle(SEEN)
    (MATTERS | DOES_NOT)[what](tmp_path / "tree", tmp_path / "part")
    assert differs(seen_now(), reads) == (what in MATTERS)


def test_a_step_that_saw_what_git_does_not_show_holds_for_its_own_commit_alone(seen_now):
    reads = (first := seen_now()).settle({"/src/tree/A.C": ["read"]})
    assert not differs(first, reads) and differs(seen_now(), reads)
