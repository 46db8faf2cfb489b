"""One matrix on many machines, as shards and on Dask.

The quick tests take the shipped manifest's exports and runners from its first run. The long ones make all afresh, on
the stand-in upstream.
"""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator import digests, workflows
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.executors.dask import transfer, workers
from orchestrator.executors.dask.session import WorkerSession
from orchestrator.graph.model_folder import ModelFolder
from orchestrator.imaging.contents import host_architecture
from orchestrator.store.local import read_record
from tests.cluster import Cluster
from tests.servers import free_ports
from tests.stand_in import write
from tests.support import NATIVE, REPO, Outcome, eventually

MODEL = """
    from pathlib import Path
    import torch

    class Scale(torch.nn.Module):
        def forward(self, x):
            return x * FACTOR

    FACTOR = float(Path(__file__).with_name("linked.txt").read_text())

    def build():
        return Scale(), (torch.randn(4),)
"""
ARM = {"preset": "linux-arm64", "target": "qemu"}


def write_manifest(project, upstream, **changes):
    document = {
        "source": str(upstream.url),
        "revisions": "main",
        "models": {"triple": "executorch:examples/models/triple.py:build", "mine": "scale.py:build"},
        "exports": {"xnn": {"backend": "xnnpack"}, "plain": {"backend": "portable", "models": "mine"}},
        "experiments": {"once": ARM, "twice": ARM | {"runs": 2}},
        "compare": {"baseline": "once", "candidate": "twice"},
    }
    project.write("m.yaml", json.dumps(document | changes))


def with_a_model(made):
    made.write("scale.py", MODEL)
    made.write("data/factor.txt", "5")
    made.write(".env", "TOKEN=not-for-the-cache")
    (made.folder / "linked.txt").symlink_to("data/factor.txt")
    return made


@pytest.fixture(scope="module")
def project(source_project, upstream):
    write_manifest(made := with_a_model(source_project("many machines")), upstream)
    made.shards = [made.matrix("--shard", f"{index}/3") for index in (1, 2, 3)]
    made.whole = made.matrix("--out", "whole")
    return made


def essence(outcome, names=None):
    """All but the folder's name, and what says whether a step was executed."""
    cells = [each for each in outcome.document["cells"] if each["id"] in (names or outcome.cells)]
    comparisons = [each for each in outcome.comparisons if each["candidate"] in (names or outcome.cells)]
    text = json.dumps([cells, comparisons]).replace(outcome.document["directory"], "")
    return json.loads(re.sub(r'"cached": \w+', '"cached": null', text))


def steps_of(outcome):
    return {(each["kind"], each["key"]) for each in outcome.steps if each["kind"] != "image"}


def files_of(outcome):
    folder = Path(outcome.document["directory"])
    return {path.relative_to(folder) for path in folder.glob("*-*/out_*/**/*") if path.is_file()}


def test_three_shards_merged_equal_the_unsharded_run(sme2):
    shards = [sme2.matrix("--shard", f"{n}/3", "--out", f"out/shards/{n}", manifest="sme2.yaml") for n in (1, 2, 3)]
    merged = Outcome(sme2.run("merge", "out/shards", "--out", "out/merged", "--json"))
    assert [each.status for each in (*shards, merged)] == [0] * 4 and all(each.comparisons for each in shards)
    assert (essence(merged), steps_of(merged)) == (essence(sme2.first), steps_of(sme2.first))
    assert files_of(merged) == set.union(*map(files_of, shards))


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as started:
        yield started


@pytest.fixture
def elsewhere(tmp_path):
    """A client with a store of its own and no engine."""
    return {"ORCHESTRATOR_HOME": str(tmp_path / "client"), "DOCKER_HOST": "unix:///nonexistent"}


def with_a_worker_killed(kind, project, cluster, environment, s3, *arguments):
    """Runs a matrix on two workers, and kills the first that is inside a step of this kind."""
    workers = dict(zip("ab", cluster.workers(*"ab", **project.environment, **s3.environment()), strict=True))
    arguments = [*arguments, "--cluster", cluster.address, "--out", cluster.folder / "out", "--json"]
    said, path = "", cluster.folder / "stdout"
    with (
        path.open("w") as output,
        project.start("matrix", *arguments, env=environment | s3.environment(), stdout=output) as process,
    ):
        for line in process.stderr:
            said += line
            if len(workers) == 2 and (found := re.match(rf"start +{kind} .* on (\w)$", line)):
                eventually(lambda name=found[1]: [*cluster.folder.glob(f"{name}/store/tmp/*/in/request.json")])
                workers.pop(found[1]).kill()
    assert re.search(rf"The {kind} .* starts again, since worker \w was lost", said), said
    return Outcome(subprocess.CompletedProcess([], process.returncode, path.read_text(), said))


def test_a_dask_run_in_which_a_worker_is_killed_equals_the_local_one(sme2, cluster, elsewhere, s3):
    store = Path(elsewhere["ORCHESTRATOR_HOME"], "store")
    shutil.copytree(sme2.home / "store", store, copy_function=os.link, ignore=shutil.ignore_patterns("tmp", "lock*"))
    for path in store.glob("records/*/*"):
        if read_record(path).kind == "run":
            path.unlink()
    arguments = ["sme2.yaml", "--only", "*/cnn/fp32/sme2-*", "--cache", s3.new_cache()]
    outcome = with_a_worker_killed("run", sme2, cluster, elsewhere, s3, *arguments)
    assert [kind for kind, _ in outcome.executed] == ["run", "run"] and steps_of(outcome) < steps_of(sme2.first)
    local = essence(sme2.first, outcome.cells)
    assert essence(outcome) == [[each | {"unbeaten": None} for each in local[0]], local[1]]


def test_a_worker_gets_a_folder_that_reads_like_the_users_without_its_secrets(tmp_path):
    root = tmp_path / "project"
    contents = {"data/big": "x" * 9_000_000, "empty": "", ".git/config": "token", "env/pyvenv.cfg": "", "env/lib": ""}
    write(root, contents | {".env": "token", "id_rsa": "key", ".set/a": "a", ".set/b": "b", ".set/c.pem": "key"})
    (root / "settings").symlink_to(".env")
    (root / "link").symlink_to("data/big")
    (root / "outside").symlink_to(tmp_path)
    with closing(WorkerSession(1, None)) as session:
        worker = SimpleNamespace(call=lambda function, *arguments: function(session, *arguments))
        folder = transfer.folder_of(ModelFolder(root), needed=[".set/a"])
        transfer.send_files(worker, {sha256: root / name for name, (sha256, _) in folder.files.items()})
        copy = transfer.lay_out(session, folder)
        reads = dict.fromkeys([".", "data", "link", "empty", "outside", "absent"], "content")
        reads["id_rsa"] = "size"
        assert copy.now(reads) == ModelFolder(root).now(reads)
        assert set(folder.files) == {"data/big", "empty", ".set/a", ".set/b"}
        assert transfer.missed(ModelFolder(root), folder, copy.now(reads | {"settings": "content"})) == {".env"}


def test_what_no_worker_can_run_is_an_error_at_once(cluster, engine, tmp_path):
    def refusal():
        with pytest.raises(InfrastructureError) as caught:
            workflows.matrix(REPO / "manifests/sme2.yaml", only="*/sme2-*", cluster=cluster.address, out=tmp_path / "o")
        assert not list(tmp_path.glob("*/store/records/*"))
        return caught.value.message

    own, other = sorted(["amd64", "arm64"], key=lambda name: name != host_architecture())
    assert refusal() == f"no worker can run this matrix, which needs {own}: the cluster has no workers"
    cluster.workers("foreign", options=[f"--resources={other}=1"], DOCKER_HOST=engine.address.url)
    assert refusal().endswith(f"needs {own}: foreign runs {other}")


@pytest.mark.long
def test_a_worker_that_comes_back_under_its_old_address_takes_part_again(cluster):
    fixed = [f"--worker-port={free_ports(1)[0]}"]
    (first,) = cluster.workers("before", options=fixed)
    with workers.connected(cluster.address, None) as joined:
        assert [each.name for each in joined.living] == ["before"]
        first.kill()
        eventually(lambda: not joined.living)
        cluster.workers("after", options=fixed)
        eventually(lambda: [each.name for each in joined.living] == ["after"], 30)


@pytest.mark.parametrize("typed", ["", "scheduler", "http://127.0.0.1:1", "tcp://127.0.0.1:99999"])
def test_an_address_that_names_no_scheduler_is_refused(typed):
    with pytest.raises(InputError, match="names no scheduler"):
        workflows.matrix("m.yaml", cluster=typed)


@pytest.mark.long
class TestFromNothing:
    def test_shards_that_each_make_their_own_export_equal_the_unsharded_run(self, project):
        merged = Outcome(project.run("merge", "out/m", "--out", "merged", "--json"))
        assert essence(merged) == essence(project.whole) and files_of(merged) == files_of(project.whole)
        assert [sum(step["kind"] == "export" for step in each.steps) for each in project.shards] == [1, 1, 1]

    def test_workers_export_and_build_as_this_host_does_though_one_is_killed(self, project, cluster, elsewhere, s3):
        outcome = with_a_worker_killed(
            "export", project, cluster, elsewhere, s3, "m.yaml", "--cache", url := s3.new_cache()
        )
        assert (essence(outcome), steps_of(outcome)) == (essence(project.whole), steps_of(project.whole))
        assert len([each for each in outcome.executed if each[0] != "image"]) == 3 + 1 + 6
        cached = {each["path"].rpartition("/")[2] for each in s3.objects(url).list().collect()}
        assert outcome.cell("triple", "once")["pte"]["sha256"] in cached
        assert digests.of_file(project.folder / ".env") not in cached

    @pytest.fixture
    def own(self, source_project):
        return with_a_model(source_project("cluster"))

    def test_timings_go_to_one_worker_and_a_phone_to_the_one_that_has_it(
        self, own, upstream, cluster, elsewhere, phone, monkeypatch
    ):
        """The cache is down, so all files go through the scheduler."""
        monkeypatch.setenv("ADB_SERVER_SOCKET", "localfilesystem:/nonexistent")
        down = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}",
            "AWS_ACCESS_KEY_ID": "a",
            "AWS_SECRET_ACCESS_KEY": "b",
        }
        cluster.workers("a", **own.environment, **down)
        cluster.workers("b", **own.environment, **down, **phone.environment)
        timed = {"preset": NATIVE, "runs": 2, "budget": 0, "target": "container"}
        absent = timed | {"target": {"kind": "adb", "serial": "absent"}}
        experiments = {"once": timed, "twice": timed, "phone": timed | {"target": "adb"}, "absent": absent}
        models = {"mine": "scale.py:build", "broken": "broken.py:build"}
        own.write("broken.py", "def build(): raise ValueError")
        write_manifest(own, upstream, experiments=experiments, models=models)
        arguments = ["--cluster", cluster.address, "--cache", "s3://cache/down", "--only", "*/xnn/*"]
        outcome = own.matrix(*arguments, env=elsewhere | down)
        assert [outcome.passed("mine", name)["host"][:3] for name in ("once", "twice")] == ["a (", "a ("]
        assert outcome.passed("mine", "phone")["device"]["name"] == phone.serial and len(outcome.comparisons) == 1
        assert outcome.cell("mine", "absent")["reason"].startswith("no worker reaches absent")
        failed = outcome.failed("broken", "once")
        assert "It ran on worker" in failed["remedy"] and Path(failed["log"]).is_file()
        assert "cannot be used" in outcome.stderr

    @pytest.mark.parametrize(("victim", "status"), [("interrupt", 130), ("client", -9), ("scheduler", 3)])
    def test_a_step_dies_with_its_client_or_scheduler(self, own, upstream, cluster, elsewhere, engine, victim, status):
        cluster.workers("a", **own.environment)
        own.write("scale.py", "import time\ndef build(): time.sleep(600)\n")
        write_manifest(own, upstream, experiments={"only": {"target": "export"}}, compare=[])

        def running():
            mounts = (mount["Source"] for each in engine.api.containers() for mount in each["Mounts"])
            return any(each.startswith(f"{cluster.folder}/a/") and "/models/" in each for each in mounts)

        with own.start(
            "matrix", "m.yaml", "--cluster", cluster.address, "--only", "*/plain/*", env=elsewhere
        ) as client:
            eventually(running)
            if victim == "interrupt":
                client.send_signal(signal.SIGINT)
            else:
                (client if victim == "client" else cluster.scheduler).kill()
            said = "".join(client.communicate(timeout=120))
        assert client.returncode == status and "Traceback" not in said, said
        eventually(lambda: not running(), 20)

    def test_a_scheduler_that_does_not_answer_is_one_error(self, own):
        error = own.json("matrix", "m.yaml", "--cluster", f"127.0.0.1:{free_ports(1)[0]}", status=3)["error"]
        assert error["message"].startswith("no Dask scheduler answers")
