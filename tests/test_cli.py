"""Exit statuses, refusals, and the commands that need no engine."""

import json
import os
import shutil
import socket

import pytest

from orchestrator.pins import lockfile
from orchestrator.store.local import open_store
from tests.support import MANIFEST, NATIVE, REPO, V151


@pytest.mark.parametrize("command", ["matrix", "plan", "lock", "render", "build", "explain"])
def test_a_refusal_is_one_message_with_status_2(project, command):
    project.manifest(MANIFEST.replace("models:", "modles:"))
    done = project.run(command, "m.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "error: m.yaml:2: unknown key 'modles' in the file\n  Did you mean 'models'?\n"


@pytest.mark.parametrize("arguments", [("matrix", "absent.yaml"), ("matrix", "m.yaml", "--jobs", "0"), ("nonsense",)])
def test_under_json_a_refusal_is_the_only_output(project, arguments):
    project.manifest()
    done = project.run(*arguments, "--json")
    assert (done.returncode, done.stderr) == (2, "")
    assert set(json.loads(done.stdout)["error"]) == {"message", "remedy"}


def test_plan_gives_no_commit_until_locked_and_starts_no_engine(project):
    project.manifest()
    first = project.json("plan", "m.yaml")["cells"][0]
    naming = {"revision": "v1.5.1", "model": "net", "export": "fp32", "experiment": "on", "threads": 1}
    unknown = {"commit": None, "cached": False, "skipped": None, "download": None, "unsized_downloads": 0}
    assert first == naming | unknown | {"id": "v1.5.1/net/fp32/on/t1"}
    shutil.copy(REPO / "manifests/sme2.lock", project.folder / "m.lock")
    assert project.json("plan", "m.yaml")["cells"][0]["commit"] == V151
    assert not (project.home / "engine").exists()


@pytest.mark.skipif(NATIVE != "linux-x86_64", reason="The lock has no size for torch on arm64.")
def test_plan_counts_each_download_once_and_none_that_the_store_has(project):
    project.manifest()
    assert "2 cells are known only after `orchestrator lock`" in project.run("plan", "m.yaml").stdout
    lock = lockfile.read(shutil.copy(REPO / "manifests/sme2.lock", project.folder / "m.lock"))
    used = [section for name, section in lock.sections.items() if name.startswith("amd64/") or "/sdk/" in name]
    sizes = {package.sha256: package.size for section in used for package in section.packages}
    total = sum(sizes.values())
    assert [cell["download"] for cell in project.json("plan", "m.yaml")["cells"]] == [total, 0]
    torch = max(sizes, key=sizes.get)
    with open_store(project.home) as store:
        store.blobs.location(torch).parent.mkdir(parents=True)
        store.blobs.location(torch).touch()
    assert f"Up to {(total - sizes[torch]) / 1e6:.0f} MB will be downloaded." in project.run("plan", "m.yaml").stdout


def test_init_writes_a_manifest_that_plans_and_never_overwrites(project):
    written = project.json("init", "new one")
    assert len(project.json("plan", written["manifest"])["cells"]) == 2
    project.write("new one/model.py", "mine")
    (project.folder / "new one/manifest.yaml").unlink()
    assert "already exists" in project.json("init", "new one", status=2)["error"]["message"]
    assert (project.folder / "new one/model.py").read_text() == "mine"
    assert not (project.folder / "new one/manifest.yaml").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.example/spec/v1\n", "Git LFS pointer"),
        (b"just some text, long enough", "not a .pte"),
        (b"PK\x03\x04 and nothing more", "zip archive is damaged"),
        (b"\xff\xff\xff\x7fET12" + bytes(64), "damaged: an offset points outside"),
        (b"\x00\x10\x00\x00\x08\x00\x00\x00ED00", "cut short: 12 of 4,100 bytes"),
    ],
)
def test_inspect_names_what_is_wrong_with_a_file(project, content, cause):
    project.write("x.pte", content)
    assert cause in project.json("inspect", "x.pte", status=2)["error"]["message"]


def test_a_home_that_cannot_be_written_is_an_infrastructure_error(project):
    project.manifest()
    error = project.json("plan", "m.yaml", status=3, env={"ORCHESTRATOR_HOME": str(project.folder / "net.py/home")})
    assert "ORCHESTRATOR_HOME" in error["error"]["remedy"]


def test_a_closed_pipe_does_not_change_the_exit_status(project):
    project.manifest()
    reading, writing = os.pipe()
    os.close(reading)
    assert project.start("plan", "m.yaml", stdout=writing).wait(60) == 0
    assert project.start("plan", "absent.yaml", stderr=writing).wait(60) == 2


def test_ctrl_c_does_not_wait_for_a_mirror_that_never_answers(project):
    project.manifest()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        mirror = {"ORCHESTRATOR_DEBIAN_MIRROR": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        process = project.start("lock", "m.yaml", env=mirror)
        with silent.accept()[0]:
            process.terminate()
            assert process.wait(60) == 130


def test_escape_codes_in_the_users_text_do_not_reach_the_terminal(project):
    project.manifest(MANIFEST.replace("linux-arm64,", '"\\e[2J",'))
    assert "unknown preset '\\x1b[2J'" in project.run("plan", "m.yaml").stderr
