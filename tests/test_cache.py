"""The shared cache between stores, on a folder and on a real S3 server. No engine is needed."""

import dataclasses
import http.server
import itertools
import random
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import obstore
import pytest
import zstandard
from obstore.store import LocalStore

from orchestrator import digests, progress
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.imaging.recipes import Package
from orchestrator.pins.registries import Registries
from orchestrator.store import address
from orchestrator.store.local import open_store
from orchestrator.store.privacy import Originals
from orchestrator.store.records import Record
from tests.mirror import serving
from tests.servers import free_ports
from tests.support import REPO, V151

DECLARED = {"kind": "export", "request": {}}


class Machines(progress.Listener):
    """Each call is a new machine with an empty store."""

    def __init__(self, folder, url, objects):
        self.folder, self.url, self.objects, self.notices = folder, url, objects, []
        self._count = itertools.count()

    def notice(self, text):
        self.notices.append(text)

    @contextmanager
    def __call__(self, home=None, **options):
        home = self.folder / (home or f"machine-{next(self._count)}")
        with progress.reported_to(self), open_store(home, cache=address.parse(self.url, **options)) as store:
            yield store

    def names(self, under=None):
        return sorted(each["path"] for each in obstore.list(self.objects, under).collect() if "v1/" in each["path"])


@pytest.fixture
def on_folder(tmp_path):
    return Machines(tmp_path, tmp_path / "the cache", LocalStore(tmp_path / "the cache", mkdir=True))


@pytest.fixture
def on_s3(s3, tmp_path, monkeypatch):
    for name, value in s3.environment().items():
        monkeypatch.setenv(name, value)
    return Machines(tmp_path, url := s3.new_cache(), s3.objects(url))


@pytest.fixture(params=["on_folder", "on_s3"])
def machine(request):
    return request.getfixturevalue(request.param)


def make(store, content=b"weights" * 1000, reads=None):
    outputs = {"model.pte": store.blobs.add([content]), "log": store.blobs.add([b"a line"])}
    record = Record(kind="export", label="net", declared=DECLARED, reads=reads or {}, outputs=outputs)
    store.publish(record)
    store.mark_used(record, V151, Originals())
    return record


def test_only_the_record_that_fits_has_its_files_fetched_and_a_ptes_commit_travels_with_it(machine):
    with machine() as store:
        old, new = (make(store, text.encode() * 10_000, {"net.py": text}) for text in ("old", "new"))
    assert sum(each["size"] for each in obstore.list(machine.objects, "v1/blobs").collect()) < 1000
    with machine() as store:
        assert store.find(DECLARED, lambda record: record.reads == old.reads) == old
        assert store.blobs.path(old.outputs["model.pte"].sha256).read_bytes() == b"old" * 10_000
        assert not store.blobs.intact(new.outputs["model.pte"].sha256)
        assert store.origins(new.outputs["model.pte"].sha256) == [V151]
        assert store.find({"kind": "other"}) is None
    assert machine.notices == []


def test_a_warm_store_fills_a_new_cache_but_not_a_read_only_one(machine):
    with open_store(machine.folder / "warm") as store:
        record = make(store)
    with machine("warm", read_only=True) as store:
        store.mark_used(record, V151)
        make(store, b"untrusted", {"net.py": "changed"})
        assert not store.remote.keep("last-good", b"{}")
    assert machine.names() == []
    with machine("warm") as store:
        store.mark_used(record, V151)
    with machine(read_only=True) as store:
        assert store.find(DECLARED) == record


DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "flipped": lambda data: data[:20] + bytes([data[20] ^ 1]) + data[21:],
    "swapped": lambda data: zstandard.compress(b"other content"),
    "endless": lambda data: zstandard.compress(bytes(8 << 20)),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("what", ["blobs", "encrypted/blobs", "encrypted/records"])
def test_damage_in_the_cache_is_refused_and_mended_by_the_next_to_make_the_step(machine, what, damage):
    with machine() as store:
        sha256 = make(store).outputs["model.pte"].sha256
    (name,) = [each for each in machine.names(f"v1/{what}") if what != "blobs" or each.endswith(sha256)]
    obstore.put(machine.objects, name, DAMAGE[damage](bytes(obstore.get(machine.objects, name).bytes())))
    with machine() as store:
        assert store.find(DECLARED) is None
        assert (store.records(), store.blobs.intact(sha256)) == ([], what == "encrypted/blobs")
        again = make(store)
    with machine() as store:
        assert store.find(DECLARED) == again
    assert len(machine.notices) == 1 and "is refused" in machine.notices[0]


@pytest.mark.parametrize("name", ["../../escape", "/etc/escape", "root/../../escape"])
def test_a_record_whose_output_would_land_outside_its_folder_is_refused(on_folder, name):
    with on_folder() as store:
        record = make(store)
        store.remote.flush()
        store.publish(dataclasses.replace(record, outputs={name: record.outputs["model.pte"]}))
    with on_folder() as store:
        assert store.find(DECLARED) is None


def test_racing_writers_leave_one_whole_record(machine):
    start = threading.Barrier(6)

    def write(index):
        with machine() as store:
            start.wait()
            return make(store, random.Random(index % 3).randbytes(1 << 20))

    with ThreadPoolExecutor(6) as pool:
        written = list(pool.map(write, range(6)))
    with machine() as store:
        assert store.find(DECLARED) in written
    assert machine.notices == []


def test_a_named_file_is_replaced_and_checked(machine):
    with machine() as store:
        assert store.remote.fetch("nightly/main.json") is None
        assert store.remote.keep("nightly/main.json", b"first") and store.remote.keep("nightly/main.json", b"second")
        assert store.remote.fetch("nightly/main.json") == b"second"
        obstore.put(machine.objects, "v1/named/nightly/main.json", zstandard.compress(b"third"))
        assert store.remote.fetch("nightly/main.json") is None
        with pytest.raises(InputError, match="cannot name a file"):
            store.remote.keep("../main.json", b"")


def test_a_locked_download_outlives_its_mirror_unless_its_licence_keeps_it_out(on_folder, monkeypatch):
    with serving() as mirror:
        monkeypatch.setenv("ORCHESTRATOR_VENDOR_MIRROR", mirror.url)
        packages = {}
        for name in ("kleidiai", "ndk"):
            url, content = f"https://vendor.invalid/{name}.zip", name.encode()
            mirror.files[f"/vendor.invalid/{name}.zip"] = content
            packages[name] = Package("vendor", name, "1", url, digests.of_bytes(content))
        with on_folder() as store:
            Registries(store, None, offline=False).fetch(list(packages.values()), "a test")
    with on_folder() as store:
        Registries(store, None, offline=True).fetch([packages["kleidiai"]], "a test")
        assert store.blobs.path(packages["kleidiai"].sha256).read_bytes() == b"kleidiai"
        with pytest.raises(InfrastructureError, match=r"ndk\.zip is not in the store"):
            Registries(store, None, offline=True).fetch([packages["ndk"]], "a test")


@contextmanager
def down():
    yield free_ports(1)[0]


@contextmanager
def silent():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@contextmanager
def answering(status):
    """Like S3, it quotes the request in its complaint."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = f"<Error>{self.path} {self.headers}</Error>".encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body * (self.command != "HEAD"))

        do_GET = do_HEAD = do_PUT = answer

        def log_message(self, *_): ...

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


SETTINGS = {
    "s3://b/p": {"AWS_ENDPOINT_URL": "URL", "AWS_ACCESS_KEY_ID": "hush", "AWS_SECRET_ACCESS_KEY": "hush"},
    "az://b/p": {
        "AZURE_STORAGE_ENDPOINT": "URL",
        "AZURE_STORAGE_ACCOUNT_NAME": "a",
        "AZURE_STORAGE_SAS_KEY": "sig=hush",
    },
}


@pytest.mark.parametrize(
    ("url", "server", "why"),
    [
        ("s3://b/p", down, "it does not answer"),
        ("s3://b/p", silent, "it is too slow"),
        ("s3://b/p", lambda: answering(507), "it is full"),
        ("s3://b/p", lambda: answering(403), "it refuses these credentials"),
        ("az://b/p", lambda: answering(403), "it refuses these credentials"),
    ],
)
def test_a_cache_that_lets_us_down_costs_one_warning_with_no_secret_in_it(tmp_path, monkeypatch, url, server, why):
    monkeypatch.setenv("ORCHESTRATOR_CACHE_TIMEOUT", "1" if server is silent else "20")
    machine = Machines(tmp_path, url, None)
    with server() as port:
        for name, value in SETTINGS[url].items():
            monkeypatch.setenv(name, value.replace("URL", f"http://127.0.0.1:{port}"))
        with machine() as store:
            assert store.find(DECLARED) is None
            assert make(store) == store.find(DECLARED)
            assert not store.remote.flush()
    assert machine.notices == [f"The cache {url} cannot be used for reading: {why}. Work goes on without it."]


def test_a_bucket_that_does_not_exist_is_not_taken_for_an_empty_one(on_s3):
    on_s3.url = "s3://mistyped/prefix"
    with on_s3(read_only=True) as store:
        assert store.remote.fetch("baseline") is None
        assert store.remote.troubles == {"reading": "there is no such bucket"}


@pytest.mark.parametrize(
    ("name", "spoil", "why"),
    [
        ("AWS_ACCESS_KEY_ID", "{}\r\n", None),
        ("AWS_ENDPOINT_URL", " {}\n", None),
        ("AWS_ACCESS_KEY_ID", "{}\nmore", "AWS_ACCESS_KEY_ID holds a space"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:1", "AWS_ENDPOINT_URL is no address"),
    ],
)
def test_settings_as_people_paste_them(s3, on_s3, monkeypatch, name, spoil, why):
    monkeypatch.setenv(name, spoil.format(s3.environment()[name]))
    with on_s3() as store:
        make(store)
        assert store.remote.flush() == (why is None)
    assert [why in each for each in on_s3.notices] == ([True] if why else [])


def test_keys_that_may_only_read_still_get_hits(s3, on_s3, monkeypatch):
    with on_s3() as store:
        record = make(store)
    for name, value in s3.environment(may_write=False).items():
        monkeypatch.setenv(name, value)
    with on_s3() as store:
        make(store, b"mine", {"net.py": "changed"})
        assert not store.remote.flush()
        assert store.find(DECLARED, lambda each: not each.reads) == record
    assert len(on_s3.notices) == 1 and "for writing: it refuses these credentials" in on_s3.notices[0]


@pytest.mark.parametrize(("scheme", "variable"), [("s3", "AWS_ENDPOINT_URL"), ("gs", "GOOGLE_BASE_URL")])
def test_a_fork_whose_secrets_are_empty_reads_a_public_cache(s3, on_s3, monkeypatch, scheme, variable):
    """GCS's XML interface is close enough to S3's for this server to stand in."""
    with on_s3() as store:
        record = make(store)
    for name in (*s3.environment(), "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv(variable, s3.endpoint)
    on_s3.url = on_s3.url.replace("s3:", f"{scheme}:")
    with on_s3(read_only=True) as store:
        assert (store.find(DECLARED), on_s3.notices) == (record, [])


def test_no_record_is_shared_before_its_files(on_folder):
    (on_folder.url / "v1").mkdir()
    (on_folder.url / "v1/blobs").touch()
    with on_folder() as store:
        make(store)
    assert on_folder.names() == ["v1/blobs"]
    assert len(on_folder.notices) == 1 and "cannot be used for writing" in on_folder.notices[0]


@pytest.mark.parametrize(
    "typed",
    ["s3://id:hush@b", "s3://id:hu/sh@b", "az://c?sig=hush", "https://hush@host/b", "s3:/b", "s3://", "s3://b/../c"],
)
def test_a_bad_address_is_refused_without_being_repeated(typed):
    with pytest.raises(InputError) as refusal:
        address.parse(typed)
    assert "hush" not in refusal.value.message + refusal.value.remedy


def test_addresses_as_people_type_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {address.parse(each).url for each in ("a b", "./a b/", (tmp_path / "a b").as_uri())} == {f"{tmp_path}/a b"}
    assert {address.parse(each).url for each in ("s3://b/p", " S3://b/p/\n")} == {"s3://b/p"}
    assert address.parse("") is address.parse("s3://b", offline=True) is None
    assert address.parse("folder", offline=True)
    assert address.parse("~nobody-here/x").url == f"{tmp_path}/~nobody-here/x"


TRANSFER = """
import os, sys
from pathlib import Path
from orchestrator.store import address
from orchestrator.store.local import open_store
from orchestrator.store.privacy import Originals
from orchestrator.store.records import Record

home, url, mebibytes = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
with open_store(home / "a", cache=address.parse(url)) as store:
    blob = store.blobs.add(os.urandom(1 << 20) for _ in range(mebibytes))
    print("stored", flush=True)
    store.publish(Record(kind="export", label="large", declared={"n": 1}, outputs={"inputs/0.bin": blob}))
with open_store(home / "b", cache=address.parse(url)) as store:
    assert store.find({"n": 1}).outputs["inputs/0.bin"] == blob
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def transfer(machine, mebibytes):
    command = [sys.executable, "-c", TRANSFER, machine.folder, machine.url, str(mebibytes)]
    return subprocess.Popen(command, cwd=REPO, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("mebibytes", [256, pytest.param(2048, marks=pytest.mark.long)])
def test_a_large_file_is_stored_sent_and_fetched_in_little_memory(on_s3, mebibytes):
    with transfer(on_s3, mebibytes) as process:
        peak = int(process.stdout.read().split()[1]) >> 10
    print(f"{peak} MiB for {mebibytes}")
    assert peak < 200


def test_a_writer_that_is_killed_leaves_nothing_that_a_reader_can_see(on_folder):
    with transfer(on_folder, 128) as process:
        process.stdout.readline()
        while not any(each.stat().st_size for each in on_folder.url.glob("v1/encrypted/blobs/*/*#*")):
            assert process.poll() is None
        process.kill()
    assert on_folder.names() == []
    with on_folder("a") as store:
        store.mark_used(store.find({"n": 1}), None)
    with on_folder() as store:
        assert store.find({"n": 1})
    assert on_folder.notices == []
