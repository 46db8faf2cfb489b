"""What `init --ci` writes: checked by actionlint, and its own commands run on the stand-in upstream."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from orchestrator import workflows
from orchestrator.commands.init import init
from orchestrator.errors import InputError
from tests.histories import git_project
from tests.servers import from_conda_forge
from tests.stand_in import FILES, WORK, commit, git

ODD = "my models/it's: #1.yaml"


def test_actionlint_finds_nothing_wrong_with_githubs(project):
    project.write(ODD, "")
    written = project.json("init", "--ci", "github", "--manifest", ODD)["files"]
    assert [yaml.safe_load(Path(each).read_text())["env"]["MANIFEST"] for each in written] == [f"./{ODD}"] * 2

    def lint():
        return subprocess.run([from_conda_forge("actionlint"), *written], capture_output=True, text=True)

    assert (lint().returncode, lint().stdout) == (0, "")
    Path(written[0]).write_text(Path(written[0]).read_text().replace("matrix.shard }}/", "matrix.shrad }}/"))
    assert "shrad" in lint().stdout


def test_a_new_folder_gets_a_manifest_too_and_nothing_is_overwritten(tmp_path):
    assert {each.name for each in init(tmp_path, "gitlab")[1]} >= {".gitlab-ci.yml", "manifest.yaml", "model.py"}
    (tmp_path / "manifest.yaml").write_text("mine")
    assert [each.parent.name for each in init(tmp_path, "github")[1]] == ["workflows"] * 2
    with pytest.raises(InputError, match="already exists"):
        init(tmp_path, "gitlab")
    assert (tmp_path / "manifest.yaml").read_text() == "mine"


def test_a_name_that_a_service_would_expand_is_refused(tmp_path):
    (manifest := tmp_path / "${{ secrets.A }}.yaml").touch()
    with pytest.raises(InputError, match="cannot name this file"):
        init(tmp_path, "github", manifest)


class _GitLab(yaml.SafeLoader):
    pass


_GitLab.add_constructor("!reference", lambda loader, node: None)


def scripts(project, service):
    """The project's own commands in each job, and the variables that have plain values."""
    if service == "gitlab":
        document = yaml.load((project.folder / ".gitlab-ci.yml").read_text(), _GitLab)
        jobs = [document[f"orchestrator-{name}"] for name in ("shard", "gate", "nightly")]
        return [job["script"][-1] for job in jobs], document[".orchestrator"]["variables"] | jobs[-1]["variables"]
    documents = [yaml.safe_load(each.read_text()) for each in project.folder.glob(".github/workflows/*.yml")]
    documents.sort(key=lambda each: each["name"])
    runs = [step.get("run", "") for each in documents for job in each["jobs"].values() for step in job["steps"]]
    return [each for each in runs if re.search(r"(?m)^orchestrator (?!verify|history)", each)], documents[-1]["env"]


@pytest.fixture
def repository(source_project, upstream, tmp_path):
    """A user's repository, whose ExecuTorch is a clone that can move on."""
    project = source_project("repository")
    git(upstream.origins, "clone", "-q", upstream.url, url := upstream.origins / tmp_path.name)
    project.source = url
    project.write(
        "m.yaml",
        f"source: {url}\nrevisions: main\nmodels: {{triple: 'executorch:examples/models/triple.py:build'}}\n"
        "exports: {fp32: {backend: xnnpack}}\nexperiments: {arm: {preset: linux-arm64, target: qemu}}\n",
    )
    (tools := tmp_path / "bin").mkdir()
    (tools / "orchestrator").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m orchestrator "$@"\n')
    (tools / "orchestrator").chmod(0o755)

    def job(script, variables, **more):
        own = {
            "PATH": f"{tools}:{os.environ['PATH']}",
            "ORCHESTRATOR_HOME": str(project.home),
            "ORCHESTRATOR_CACHE": str(tmp_path / "cache"),
            "GITHUB_STEP_SUMMARY": str(project.folder / "page.md"),
        }
        plain = {name: value for name, value in variables.items() if "$" not in value}
        environment = os.environ | project.environment | plain | own | more
        return subprocess.run(
            ["bash", "-ec", script], cwd=project.folder, env=environment, capture_output=True, text=True
        )

    project.job = job
    return project


def slow_down(url):
    """Some commits, of which one makes the runner do a fifth more work."""
    commit(url, "Document", {"scripts/notes.md": "before"})
    culprit = commit(url, "Do more", {WORK: (FILES / "executorch" / WORK).read_text().replace("20000", "24000")})
    for number in range(2):
        commit(url, "Document", {"scripts/notes.md": str(number)})
    return culprit


def read(project, name):
    return json.loads((project.folder / name).read_text())


def test_both_services_have_the_same_nightly(project):
    for service in ("github", "gitlab"):
        init(project.folder, service)
    github, gitlab = (scripts(project, service)[0][-1] for service in ("github", "gitlab"))
    assert re.sub(r".*GITHUB_STEP_SUMMARY.*\n", "", github) == gitlab


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_the_history_job_plots_on_a_new_machine_what_a_push_merged(project, tmp_path, monkeypatch, service):
    monkeypatch.setenv("ORCHESTRATOR_CACHE", str(cache := tmp_path / "cache"))
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "earlier"))
    manifest = git_project(project.folder)
    workflows.matrix(manifest, shard="1/1", out=tmp_path / "shard")
    merged = workflows.merge([tmp_path / "shard"], out=tmp_path / "merged", cache=cache)
    text = init(project.folder, service, manifest)[1][0].read_text()
    (command,) = re.findall(r"orchestrator (history .*)", text)
    arguments = shlex.split(
        re.sub(r"\$(GITHUB_REF_NAME|CI_COMMIT_BRANCH)", "main", command.replace("$MANIFEST", "m.yaml"))
    )
    assert project.run(*arguments).returncode == 0
    (published,) = set(re.findall(r"out/\S*index.html", text))
    assert merged.run in (project.folder / published).read_text()


@pytest.mark.long
def test_the_nightlys_own_commands_go_from_a_failed_gate_to_the_commit_at_fault(repository):
    init(repository.folder, "github", repository.folder / "m.yaml")
    (*_, nightly), variables = scripts(repository, "github")
    first = repository.job(nightly, variables)
    assert first.returncode == 0 and "no baseline cache:nightly yet" in first.stderr, first.stderr

    culprit = slow_down(repository.source)
    second = repository.job(nightly, variables)
    assert second.returncode == 1 and "stays as it was" in second.stderr, second.stderr
    (check,) = [
        each for each in read(repository, "out/nightly/results.json")["gate"]["checks"] if each["verdict"] != "held"
    ]
    assert (check["metric"], round(check["after"] / check["before"], 2)) == ("cost", 1.2)
    found = read(repository, "out/bisect/bisect.json")
    assert (found["first"], found["question"], found["side"]) == (culprit, "cost", "runtime")
    assert re.search(f"(?s)ExecuTorch: failed.*{culprit[:12]}", (repository.folder / "page.md").read_text())


@pytest.mark.parametrize("service", ["github", pytest.param("gitlab", marks=pytest.mark.long)])
def test_a_pull_request_is_compared_with_what_its_base_branch_kept(repository, service):
    init(repository.folder, service, repository.folder / "m.yaml")
    (shard, *merges, nightly), variables = scripts(repository, service)

    def pipeline(is_request):
        repository.json("lock", "m.yaml", "--update-revisions")
        event = {
            "BASELINE": "cache:branch/main",
            "ORCHESTRATOR_CACHE_READ_ONLY": str(is_request).lower(),
            "CI_PIPELINE_SOURCE": "merge_request_event" if is_request else "push",
            **dict.fromkeys(("CI_COMMIT_BRANCH", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"), "main"),
        }
        for index in "123":
            part = {"SHARD": f"{index}/3", "CI_NODE_INDEX": index, "CI_NODE_TOTAL": "3"}
            done = repository.job(shard, variables, **event, **part)
            assert done.returncode == 0, done.stderr
            if service == "github":  # What its artifacts do.
                shutil.copytree(
                    repository.folder / "out/shard", repository.folder / f"shards/shard-{index}", dirs_exist_ok=True
                )
        return repository.job(merges[0 if is_request else -1], variables, **event).returncode

    assert [pipeline(is_request=False), pipeline(is_request=True)] == [0, 0]
    slow_down(repository.source)
    assert pipeline(is_request=True) == 1
    assert "+20.0% regressed" in (repository.folder / "out/merged/pull-request.md").read_text()
    accepted = repository.job(nightly, variables, ACCEPT="true")
    assert accepted.returncode == 0 and read(repository, "out/nightly/results.json")["gate"] is None
