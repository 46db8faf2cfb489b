"""`check`: a folder's files and signature, and an app's native code. test_check_versions.py has its dependencies."""

import base64
import contextlib
import json
import os
import random
import shutil
import struct
import subprocess
import tracemalloc
import zipfile

import pytest

from orchestrator import workflows
from orchestrator.errors import InputError
from tests import shipments
from tests.support import V151

ARM64 = 0xB7
X86_64 = 0x3E
RUNTIME = ("executorch", "XnnpackBackend", "aten::add.out")


@pytest.fixture
def shipped(tmp_path):
    return shipments.make(tmp_path / "shipped")


def found(checked):
    return checked.exit_status, [problem.kind for problem in checked.problems]


class TestFiles:
    def test_it_needs_no_store_and_says_what_it_did_not_check(self, project, shipped):
        checked = project.json("check", shipped, env={"DOCKER_HOST": "unix:///nonexistent"})
        assert (checked["release"], checked["commit"], checked["problems"]) == ("v1.5.1", V151, [])
        assert "not compared with an app" in checked["notes"][0] and not project.home.exists()

    def test_a_changed_byte_anywhere_fails_and_names_its_file(self, tmp_path):
        shipped = shipments.make(tmp_path / "shipped", key=shipments.key_pair(tmp_path)[0])
        chosen = random.Random(0)
        for path in shipped.iterdir():
            whole = path.read_bytes()
            for place in (0, len(whole) - 1, *chosen.sample(range(len(whole)), 10)):
                path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
                checked = workflows.check(shipped)
                assert checked.exit_status == 1, (path.name, place)
                is_named = any(path.name in problem.message for problem in checked.problems)
                assert is_named or path.name == "SHA256SUMS"  # Or the signature, whose hash only it has.
            path.unlink()
            assert f"{path.name}: it is missing" in workflows.check(shipped).problems[0].message
            path.write_bytes(whole)
        assert found(workflows.check(shipped)) == (0, [])

    @pytest.mark.parametrize(
        ("change", "remedy"),
        [
            (lambda data: data.replace(b"\n", b"\r\n"), "shipped/** -text"),
            (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ],
    )
    def test_what_git_does_to_a_file_is_named(self, shipped, change, remedy):
        (shipped / "shipment.json").write_bytes(change((shipped / "shipment.json").read_bytes()))
        checked = workflows.check(shipped)
        assert remedy in checked.problems[0].remedy and checked.commit is None

    def test_an_added_file_is_pointed_out(self, shipped):
        (shipped / "other.pte").touch()
        (shipped / ".DS_Store").touch()
        assert "not checked: other.pte." in workflows.check(shipped).notes[0]

    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [('"version": 1', '"version": 2', "of version 2"), ('"net.pte"', '"../net.pte"', "does not describe")],
    )
    def test_a_description_that_cannot_be_used_is_refused(self, shipped, old, new, message):
        (shipped / "shipment.json").write_text((shipped / "shipment.json").read_text().replace(old, new))
        with pytest.raises(InputError, match=message):
            workflows.check(shipments.rehash(shipped))

    def test_another_folder_is_refused(self, tmp_path):
        with pytest.raises(InputError, match=r"no shipment\.json"):
            workflows.check(tmp_path)


class TestSignature:
    @pytest.mark.parametrize(
        "algorithm", [("ed25519",), ("EC", "-pkeyopt", "ec_paramgen_curve:P-256"), ("RSA",)], ids=lambda own: own[0]
    )
    def test_openssl_verifies_it_from_the_dsse_specification_alone(self, tmp_path, algorithm):
        private, public = shipments.key_pair(tmp_path, algorithm=algorithm)
        shipped = shipments.make(tmp_path / "shipped", key=private)
        assert found(workflows.check(shipped, key=public)) == (0, [])
        envelope = json.loads((shipped / "provenance.dsse.json").read_text())
        payload = base64.b64decode(envelope["payload"])
        assert payload == (shipped / "provenance.intoto.json").read_bytes()
        (tmp_path / "signed").write_bytes(b"DSSEv1 28 application/vnd.in-toto+json %d %b" % (len(payload), payload))
        (tmp_path / "signature").write_bytes(base64.b64decode(envelope["signatures"][0]["sig"]))
        files = ("-inkey", public, "-in", tmp_path / "signed", "-sigfile", tmp_path / "signature")
        digest = () if algorithm == ("ed25519",) else ("-digest", "sha256")
        assert "Verified Successfully" in shipments.openssl("pkeyutl", "-verify", "-pubin", "-rawin", *digest, *files)

    @pytest.mark.parametrize(
        ("fault", "message"),
        [
            ("another key", "not made with this key"),
            ("another model", "for other files"),
            ("removed", "has no signature"),
            ("no signatures", "not made with this key"),
            ("garbage", "no DSSE envelope"),
        ],
    )
    def test_it_catches_what_hashes_cannot(self, tmp_path, fault, message):
        private, public = shipments.key_pair(tmp_path)
        shipped = shipments.make(tmp_path / "shipped", key=private)
        envelope = shipped / "provenance.dsse.json"
        if fault == "another key":
            shipments.rehash(shipped, shipments.key_pair(tmp_path, "other")[0])
        elif fault == "another model":
            (shipped / "net.pte").write_bytes(b"other")
        elif fault == "removed":
            envelope.unlink()
        elif fault == "no signatures":
            envelope.write_text(json.dumps(json.loads(envelope.read_text()) | {"signatures": []}))
        else:
            envelope.write_text('{"payload": 1}')
        shipments.rehash(shipped)
        assert workflows.check(shipped).exit_status == 0
        checked = workflows.check(shipped, key=public)
        assert found(checked) == (1, ["signature"]) and message in checked.problems[0].message

    def test_without_a_key_it_says_that_the_signature_is_unverified(self, tmp_path):
        shipped = shipments.make(tmp_path / "shipped", key=shipments.key_pair(tmp_path)[0])
        assert "signature was not verified" in workflows.check(shipped).notes[0]

    def test_an_encrypted_key_takes_its_password_from_the_environment(self, tmp_path, monkeypatch):
        private, public = shipments.key_pair(tmp_path)
        locked = tmp_path / "locked.pem"
        shipments.openssl("pkey", "-in", private, "-aes256", "-passout", "pass:sesame", "-out", locked)
        with pytest.raises(InputError, match="encrypted"):
            shipments.make(tmp_path / "none", key=locked)
        monkeypatch.setenv("ORCHESTRATOR_KEY_PASSWORD", "barley")
        with pytest.raises(InputError, match="ORCHESTRATOR_KEY_PASSWORD opens"):
            shipments.make(tmp_path / "wrong", key=locked)
        monkeypatch.setenv("ORCHESTRATOR_KEY_PASSWORD", "sesame")
        assert workflows.check(shipments.make(tmp_path / "right", key=locked), key=public).exit_status == 0

    def test_a_wrong_kind_of_key_is_refused_and_never_repeated(self, shipped, tmp_path):
        private, _ = shipments.key_pair(tmp_path)
        _, weak = shipments.key_pair(tmp_path, "weak", ("RSA", "-pkeyopt", "rsa_keygen_bits:1024"))
        for key, message in ((private, "no public key"), (weak, "2048 bits"), (private.read_text(), "not its text")):
            with pytest.raises(InputError, match=message) as refusal:
                workflows.check(shipped, key=key)
            assert "BEGIN" not in refusal.value.message


def library(*names, machine=ARM64):
    """As much of one as `check` reads. test_ship.py has real ones."""
    header = b"\x7fELF".ljust(18, b"\0") + struct.pack("<H", machine)
    return header.ljust(64, b"\0") + b"".join(name.encode() + b"\0" for name in names)


def archive(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, data in members.items():
            file.writestr(name, data)
    return path


class TestNativeCode:
    def test_an_aar_that_has_all_passes_and_cannot_prove_its_commit(self, shipped, tmp_path):
        aar = archive(tmp_path / "a.aar", {"jni/arm64-v8a/libexecutorch.so": library(*RUNTIME), "classes.jar": b""})
        checked = workflows.check(shipped, against=[aar])
        assert found(checked) == (0, []) and "records no version or commit" in checked.notes[0]

    def test_each_processor_is_judged_alone(self, shipped, tmp_path):
        members = {
            "lib/arm64-v8a/libexecutorch.so": library(*RUNTIME),
            "lib/x86_64/libexecutorch.so": library(
                "executorch", "XnnpackBackendOptions", "aten::add.out2", machine=X86_64
            ),
            "lib/armeabi-v7a/libcamera.so": library(machine=0x28),
            "lib/arm64-v8a/libassets.zip.so": b"no code",
        }
        checked = workflows.check(shipped, against=[archive(tmp_path / "a.apk", members)])
        assert found(checked) == (1, ["backend", "operator"])
        assert "x86_64 code lacks the backend XnnpackBackend" in checked.problems[0].message
        assert "EXECUTORCH_BUILD_XNNPACK" in checked.problems[0].remedy
        assert "aten::add.out" in checked.problems[1].message and "no ExecuTorch for 32-bit Arm" in checked.notes[0]

    def test_the_names_in_the_model_itself_prove_nothing(self, shipped, tmp_path):
        members = {"assets/net.pte": library(*RUNTIME), "lib/arm64-v8a/libapp.so": library("camera")}
        assert found(workflows.check(shipped, against=[archive(tmp_path / "a.apk", members)])) == (1, ["backend"])
        (tmp_path / "app").write_bytes(library(*RUNTIME) + shipments.PTE)
        assert found(workflows.check(shipped, against=[tmp_path / "app"])) == (2, ["unknown"])
        assert found(workflows.check(shipped, against=[shipped / "net.pte"])) == (2, ["unknown"])

    @pytest.mark.parametrize("holder", ["Payload/My App.app/My App", "Payload/A.app/Frameworks/ET.framework/ET"])
    def test_an_apple_apps_code_has_no_suffix(self, shipped, tmp_path, holder):
        def mach_o(*names):
            return b"\xcf\xfa\xed\xfe" + library(*names)[4:]

        for names, expected in ((RUNTIME, (0, [])), (("executorch", "aten::add.out"), (1, ["backend"]))):
            members = {holder: mach_o(*names), "Payload/A.app/Frameworks/libswiftCore.dylib": mach_o("swift")}
            assert found(workflows.check(shipped, against=[archive(tmp_path / "a.ipa", members)])) == expected

    def test_a_name_across_two_reads_is_found(self, shipped, tmp_path):
        (tmp_path / "big.so").write_bytes(library("x" * ((1 << 22) - 16), *RUNTIME))
        assert found(workflows.check(shipped, against=[tmp_path / "big.so"])) == (0, [])

    def test_a_program_is_judged_with_the_libraries_that_it_links(self, shipped, tmp_path):
        """And with no other that lies beside it."""
        (tmp_path / "lib").mkdir()
        for name, text in {"executorch": "aten::add.out", "backend": "XnnpackBackend"}.items():
            source = f'const char* name_of_{name} = "{text}";'
            command = ["cc", "-shared", "-xc", "-", "-o", f"lib/lib{name}.so"]
            subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
        for program, libraries in {"whole": ["-lexecutorch", "-lbackend"], "less": ["-lexecutorch"]}.items():
            command = ["cc", "-xc", "-", "-Llib", "-Wl,--no-as-needed", *libraries, "-o", program]
            subprocess.run(command, input="int main() {}", text=True, cwd=tmp_path, check=True)
        assert found(workflows.check(shipped, against=[tmp_path / "whole"])) == (0, [])
        assert found(workflows.check(shipped, against=[tmp_path / "less"])) == (1, ["backend"])
        shutil.move(tmp_path / "lib", tmp_path / "elsewhere")
        assert found(workflows.check(shipped, against=[tmp_path / "whole"])) == (2, ["unknown"])
        assert found(workflows.check(shipped, against=[tmp_path / "whole", tmp_path / "elsewhere"])) == (0, [])

    def test_what_holds_no_code_cannot_tell(self, shipped, tmp_path):
        (tmp_path / "empty").mkdir()
        os.mkfifo(tmp_path / "pipe.so")
        split = archive(tmp_path / "base.apk", {"classes.dex": b"XnnpackBackend\0"})
        for path in (tmp_path / "empty", tmp_path / "pipe.so", split, tmp_path / "absent.aar"):
            assert found(workflows.check(shipped, against=[path])) == (2, ["unknown"]), path

    def test_a_damaged_archive_never_passes_for_what_it_lacks(self, shipped, tmp_path):
        path = archive(tmp_path / "a.aar", {"jni/arm64-v8a/libexecutorch.so": library("executorch", "aten::add.out")})
        whole = path.read_bytes()
        for place in range(len(whole)):
            path.write_bytes(whole[:place])
            assert found(workflows.check(shipped, against=[path])) == (2, ["unknown"])
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
            assert workflows.check(shipped, against=[path]).exit_status in (1, 2)

    @pytest.mark.parametrize("fault", ["inflates", "hides its size", "bzip2", "repeats a member", "huge index"])
    def test_an_archive_that_would_take_long_is_refused_in_little_memory(self, shipped, tmp_path, fault):
        path = tmp_path / "a.apk"
        size = 80 << 20 if fault in ("inflates", "hides its size") else 1000
        compression = zipfile.ZIP_BZIP2 if fault == "bzip2" else zipfile.ZIP_DEFLATED
        archive(path, {"lib/arm64-v8a/libexecutorch.so": library(*RUNTIME).ljust(size, b"\0")}, compression)
        data = bytearray(path.read_bytes())
        start = data.rindex(b"PK\1\2")
        if fault == "hides its size":
            struct.pack_into("<I", data, start + 24, 1000)
        elif fault in ("repeats a member", "huge index"):
            index = data[start:-22] * (400_000 if fault == "huge index" else 100)
            data[start:-22] = index
            struct.pack_into("<I", data, len(data) - 10, len(index))
        path.write_bytes(data)
        with contextlib.ExitStack() as stack:
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
            checked = workflows.check(shipped, against=[path])
            assert tracemalloc.get_traced_memory()[1] < 16 << 20
        assert found(checked) == (2, ["unknown"]) and "this archive is damaged" in checked.problems[0].message
