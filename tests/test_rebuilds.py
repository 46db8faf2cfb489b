"""A build after another compiles and preprocesses only what changed, and is never fooled by what it skipped."""

import re
import runpy
from pathlib import Path

import pytest

from tests.stand_in import FILES, WORK
from tests.support import NATIVE

# The runner holds the word that it was compiled with. `early` is searched for headers before `late`.
CMAKE = (
    (FILES / "executorch/CMakeLists.txt").read_text()
    + """
file(GLOB words words/*.c)
target_sources(executor_runner PRIVATE ${words})
target_include_directories(executor_runner PRIVATE early late)
"""
)
WORD = """\
#include <word.h>
#if __has_include(<optional.h>)
#define WORD "optional"
#endif
#ifndef WORD
#define WORD USUAL
#endif
const char word[] = "<word " WORD ">";
"""
START = {"CMakeLists.txt": CMAKE, "words/word.c": WORD, "early/README": "", "late/word.h": '#define USUAL "late"\n'}


@pytest.fixture(scope="module")
def build(source_project, upstream):
    """Gives the runner of START with some files changed. Each differs from START in WORK, unless it says otherwise."""
    project = source_project("rebuilds")
    project.write("m.pte", runpy.run_path(FILES / "executorch/exir/_serialize/toy.py")["pte"]("format-two;3"))
    experiment = f"preset: {NATIVE}, target: container, runs: 1, pins: {{compiler: gcc-12}}"  # No further image.
    project.write("m.yaml", f"source: {upstream.url}\nmodels: {{m: m.pte}}\nexperiments: {{x: {{{experiment}}}}}\n")
    start = upstream.branch("words", upstream.second, START)

    def built(name, files):
        upstream.branch(name, start, files)
        outcome = project.matrix("--revision", name)
        path = Path(outcome.passed("x")["runner"]["path"])
        return {
            "words": sorted(word.decode() for word in re.findall(rb"<word (\w+)>", path.read_bytes())),
            "log": path.with_name("build.log").read_text(),
            "was_built": "runner" in dict(outcome.executed),
        }

    assert built("unchanged", {})["words"] == ["late"]
    return built


def work(count):
    return {WORK: f"void work(void) {{ for (volatile int i = 0; i < {count}; i++) {{}} }}\n"}


def test_one_changed_file_is_all_that_is_preprocessed_and_a_header_that_then_shadows_another_is_seen(build):
    """The edited commit's own build never looks into `early`, so its record must know what an earlier one sought."""
    log = build("edited", work(1))["log"]
    hits, direct, compiled = re.search(r"ccache had (\d+) of \d+ files, (\d+) of .* Compiled: (.*)", log).groups()
    assert (compiled, direct) == (WORK, hits) and int(hits) > 5
    shadowed = build("shadowed", work(1) | {"early/word.h": '#define USUAL "early"\n'})
    assert shadowed["words"] == ["early"]
    assert re.search(r"Compiled: (.*)", shadowed["log"])[1] == "words/word.c"


def test_what_the_runner_does_not_link_is_not_compiled(build):
    assert build("unlinked", {"kernels/portable/unlinked.c": "This does not compile.\n"})["words"] == ["late"]


CHANGES = {
    "generated": {"CMakeLists.txt": CMAKE + 'file(WRITE ${CMAKE_BINARY_DIR}/word.h "#define USUAL \\"generated\\"")'},
    "optional": {"late/optional.h": ""},
    "flag": {"CMakeLists.txt": CMAKE + 'target_compile_definitions(executor_runner PRIVATE WORD="flag")'},
    "header": {"late/word.h": '#define USUAL "header"\n'},
    "globbed": {"words/word.c": None, "words/other.c": 'const char other[] = "<word globbed>";\n'},
}


@pytest.mark.long
@pytest.mark.parametrize("word", CHANGES)
def test_a_change_that_the_source_file_does_not_show_is_seen_and_so_is_its_undoing(build, word):
    count = 100 + 10 * list(CHANGES).index(word)
    assert build(f"before-{word}", work(count))["words"] == ["late"]
    assert build(f"with-{word}", work(count) | CHANGES[word])["words"] == [word]
    undone = build(f"after-{word}", work(count + 1))
    assert (undone["words"], undone["was_built"]) == (["late"], True)
