"""Exports share a warm container, and nothing else. So do emulated runs, and the builds of runners."""

import re
import shutil
from pathlib import Path

import pytest

from orchestrator.store.local import open_store
from tests import support
from tests.support import MODELS

CLEAN = ("first", "second", "third")
MANIFEST = """\
revisions: [v1.5.1]
models: {%s}
exports: {fp32: {backend: xnnpack}}
experiments: {arm: {preset: linux-arm64, target: qemu}}
"""


@pytest.fixture(scope="module")
def street(new_project, tmp_path_factory):
    made = new_project("street")
    made.secret = tmp_path_factory.mktemp("private") / "secret"
    made.secret.write_text('{"peak_memory": "of the host"}')
    shutil.copy(MODELS / "neighbours.py", made.folder)
    for name, text in {"first": "1", "second": "2", "secret": str(made.secret)}.items():
        made.write(f"{name}.txt", text)
    names = ("first", "links", "pipes", "fills_the_disk", "misses_a_file", "second", "crashes", "third")
    made.write("m.yaml", MANIFEST % ", ".join(f"{name}: neighbours.py:{name}" for name in names))
    made.first = made.matrix("--jobs", "1")
    return made


def test_an_export_finds_nothing_of_the_one_before_and_gives_the_same_bytes(street):
    assert len({street.first.passed(name)["pte"]["sha256"] for name in CLEAN}) == 1
    with open_store(street.home) as store:
        logs = [each.outputs["log"] for each in store.records() if re.search("/(first|second|third)/fp32$", each.label)]
        parents = [re.search(r"forked from (\d+)", store.blobs.path(log.sha256).read_text())[1] for log in logs]
    assert len(set(parents)) < len(parents) == 3, "no two shared a container"


def test_one_models_crash_takes_no_other_down(street):
    assert street.first.failed("crashes")["reason"] == "the export was killed by SIGSEGV"
    assert [street.first.cell(name)["status"] for name in CLEAN] == ["passed"] * 3


def test_a_missing_file_is_known_by_its_cause_and_not_by_the_message(street):
    cell = street.first.failed("misses_a_file")
    assert "RuntimeError: no weights" in cell["reason"] and "which `root` can widen" in cell["remedy"]


def test_each_is_keyed_by_its_own_reads(street):
    street.write("first.txt", "edited")
    cached = {cell["model"]: cell["cached"] for cell in street.json("plan", "m.yaml")["cells"]}
    assert [cached[name] for name in CLEAN] == [False, True, True]


def test_a_link_or_a_pipe_among_the_outputs_reads_and_writes_nothing_of_the_hosts(street):
    assert "'link', which is no plain file" in street.first.failed("links")["reason"]
    assert "'pipe', which is no plain file" in street.first.failed("pipes")["reason"]
    secret = street.secret.read_bytes()
    assert secret == b'{"peak_memory": "of the host"}'
    stored = [path for path in Path(street.home, "store/blobs").glob("*/*") if path.stat().st_size == len(secret)]
    assert secret not in map(Path.read_bytes, stored)


def test_a_disk_that_fills_in_a_step_is_no_failure_of_the_model(street):
    cell = street.first.cell("fills_the_disk")
    assert (cell["status"], street.first.status) == ("error", 3) and "the disk filled up" in cell["reason"]
    assert street.json("store", "check")["problems"] == []


# Linked into the runner. It leaves all that it can for the next run, and refuses to follow one that did.
LITTER = """\
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

__attribute__((constructor)) static void litter(void) {
  if (open("/tmp/left", O_CREAT | O_EXCL, 0600) < 0 || open("/dev/shm/left", O_CREAT | O_EXCL, 0600) < 0) abort();
  if (flock(open("/usr", O_RDONLY), LOCK_EX | LOCK_NB)) abort();
  if (!fork()) pause();
  char first_process[1000];
  write(2, first_process, read(open("/proc/1/stat", O_RDONLY), first_process, sizeof first_process));
}
"""
WIDTHS = """\
import torch

def narrow():
    return torch.nn.Linear(8, 4), (torch.randn(2, 8),)

def wide():
    return torch.nn.Linear(8, 64), (torch.randn(2, 8),)
"""


def test_an_emulated_run_finds_nothing_of_the_one_before(new_project):
    project = new_project("runs")
    project.write("litter.c", LITTER)
    project.write("widths.py", WIDTHS)
    manifest = MANIFEST.replace("target: qemu", "target: qemu, sources: litter.c")
    project.write("m.yaml", manifest % "narrow: widths.py:narrow, wide: widths.py:wide")
    outcome = project.matrix("--jobs", "1")
    assert outcome.passed("narrow")["cost"]["median"] < outcome.passed("wide")["cost"]["median"]
    with open_store(project.home) as store:
        runs = [each for each in store.records() if each.kind == "run" and re.search("/(narrow|wide)/", each.label)]
        logs = [store.blobs.path(each.outputs["log"].sha256).read_text() for each in runs]
    starts = [re.search(r"(?m)^1 \(sh\).*", log)[0].split()[21] for log in logs]
    assert len(starts) == 2 and len(set(starts)) == 1, "they did not share a container"


def test_runners_that_share_a_container_are_the_bytes_of_those_built_alone(new_project):
    project = new_project("runners")
    project.write("net.py", WIDTHS + "build = narrow\n")
    project.write("m.yaml", support.MANIFEST)

    def built_afresh(*arguments):
        with open_store(project.home) as store:
            for record in store.records():
                if record.kind == "runner":
                    store.record_file(record).unlink()
        outcome = project.matrix(*arguments)
        return {name: cell["runner"]["sha256"] for name, cell in outcome.cells.items()}

    together = built_afresh()
    assert len(set(together.values())) == 2
    assert together == built_afresh("--only", "*/on/*") | built_afresh("--only", "*/off/*")
