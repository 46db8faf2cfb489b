"""A stand-in for a package mirror, on loopback."""

import hashlib
import io
import json
import lzma
import os
import tarfile
import threading
import zipfile
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pysequoia


def _deb(name, version):
    """A real archive, with one empty file."""
    members = {"debian-binary": b"2.0\n"}
    for part, file in (("control.tar", "./control"), ("data.tar", f"./bin/{name}-{version}")):
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            tar.addfile(tarfile.TarInfo(file))
        members[part] = archive.getvalue()
    headers = {part: f"{part:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n" for part, data in members.items()}
    return b"!<arch>\n" + b"".join(headers[part].encode() + data for part, data in members.items())


class Mirror:
    """Serves `files`. Each entry of `faults[path]` spoils one request: an HTTP status, or "cut"."""

    def __init__(self):
        self.files, self.faults, self.requests, self.url = {}, defaultdict(list), [], None
        self.connections = 0
        self.key = pysequoia.Tsk.generate("Stand-in archive")

    def publish_debian(self, packages, signer=None):
        """`packages` maps a name to the other fields of its entry."""
        self.files = {path: data for path, data in self.files.items() if not path.startswith("/debian/")}
        entries = []
        for name, given in packages.items():
            fields = {"Version": "1"} | given
            file, content = f"pool/{name}_{fields['Version']}.deb", _deb(name, fields["Version"])
            self.files[f"/debian/{file}"] = content
            fields |= {"Filename": file, "Size": len(content), "SHA256": hashlib.sha256(content).hexdigest()}
            entries.append(f"Package: {name}\n" + "".join(f"{key}: {value}\n" for key, value in fields.items()))
        index = lzma.compress("\n".join(entries).encode())
        release = "Codename: bookworm\nSHA256:\n"
        for architecture in ("amd64", "arm64"):
            name = f"main/binary-{architecture}/Packages.xz"
            self.files[f"/debian/dists/bookworm/{name}"] = index
            release += f" {hashlib.sha256(index).hexdigest()} {len(index)} {name}\n"
        secret = (signer or self.key).signer()
        signed = pysequoia.sign(secret, release.encode(), mode=pysequoia.SignatureMode.CLEAR)
        self.files["/debian/dists/bookworm/InRelease"] = signed

    def publish_conda(self, packages):
        """`packages` are pairs of a name and a version. They can be locked, but not fetched."""
        records = {
            f"{name}-{version}-0.conda": {"name": name, "version": version, "build": "0", "build_number": 0}
            | {"subdir": "noarch", "depends": [], "size": 1, "sha256": hashlib.sha256(name.encode()).hexdigest()}
            for name, version in packages
        }
        for subdir, listed in (("noarch", records), ("linux-64", {}), ("linux-aarch64", {})):
            index = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": listed}
            self.files[f"/conda/conda-forge/{subdir}/repodata.json"] = json.dumps(index).encode()

    def stand_for_every_registry(self, monkeypatch, folder):
        """For this process and those that it starts."""
        (folder / "keyring").write_bytes(bytes(self.key.extract_certificate()))
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"{self.url}/simple")
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{self.url}/conda")
        monkeypatch.setenv("ORCHESTRATOR_DEBIAN_MIRROR", f"{self.url}/debian")
        monkeypatch.setenv("ORCHESTRATOR_DEBIAN_KEYRING", str(folder / "keyring"))

    def publish_wheel(self, name, version, tag="py3-none-any", requires=(), files=None, index="simple"):
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            info = f"{name}-{version}.dist-info"
            wheel.writestr(f"{info}/METADATA", metadata + "".join(f"Requires-Dist: {each}\n" for each in requires))
            wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
            wheel.writestr(f"{info}/RECORD", "")
            for path, content in (files or {}).items():
                wheel.writestr(path, content)
        filename, page = f"{name}-{version}-{tag}.whl", f"/{index}/{name.replace('_', '-')}/"
        self.files[f"/files/{filename}"] = archive.getvalue()
        link = (
            f'<a href="../../files/{filename}#sha256={hashlib.sha256(archive.getvalue()).hexdigest()}">{filename}</a>'
        )
        self.files[page] = self.files.get(page, b"") + link.encode()


@contextmanager
def serving():
    mirror = Mirror()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def setup(self):
            super().setup()
            mirror.connections += 1

        def do_GET(self):
            path = self.path.replace("%2B", "+")
            mirror.requests.append(path)
            fault = mirror.faults[path].pop(0) if mirror.faults[path] else None
            self.close_connection |= fault == "cut"
            content = mirror.files.get(path, b"")
            self.send_response(fault if isinstance(fault, int) else 200 if path in mirror.files else 404)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Content-Type", "text/html" if path.endswith("/") else "application/octet-stream")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        mirror.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield mirror
        server.shutdown()
