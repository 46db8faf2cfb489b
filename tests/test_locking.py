"""Resolving and fetching, against a stand-in mirror. The container tests use the real ones."""

import json
import re

import pysequoia
import pytest

from orchestrator import progress, workflows
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.imaging.contents import MACHINES, host_architecture
from orchestrator.pins import debian, lockfile
from tests.mirror import serving
from tests.support import REPO

COMMIT = "1234567890" * 4  # All digits, as YAML would love to misread it.
HOST = host_architecture()
TAG = f"cp311-cp311-manylinux_2_28_{MACHINES[HOST]}"
EXPORT = f"{HOST}/export/v1.5.1/torch-2.13.0"
MANIFEST = f"""\
revisions: [v1.5.1]
models: {{net: net.py:build}}
exports: {{fp32: {{backend: xnnpack}}}}
experiments: {{native: {{preset: linux-{"x86_64" if HOST == "amd64" else "arm64"}, target: container}}}}
"""
DEBIAN = {
    "dpkg": {"Essential": "yes", "Pre-Depends": "libc6 (>= 1), awk"},
    "libc6": {},
    "gawk": {"Provides": "awk"},
    "mawk": {"Provides": "awk"},
    "libstdc++6": {},
    "python3": {"Depends": "absent | libc6:any"},
    "strace": {"Depends": "libc6, libunwind8"},
    "libunwind8": {},
    "g++": {},
    "g++-aarch64-linux-gnu": {},
    "g++-x86-64-linux-gnu": {},
    "unrelated": {},
}


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    with serving() as served:
        served.publish_debian(DEBIAN)
        version = {"executorch/version.py": f"git_version: Optional[str] = '{COMMIT}'"}
        requires = ["torch==2.15.0", "numpy", "hypothesis", 'pywin32; sys_platform == "win32"']
        for tag in (TAG, "cp311-cp311-macosx_14_0_arm64"):
            served.publish_wheel("executorch", "1.5.1", tag, requires, version)
        for name, number in (("uv", "1"), ("numpy", "2.0"), ("torch", "2.13.0"), ("torch", "2.14.0")):
            served.publish_wheel(name, number)
        served.publish_wheel("torch", "2.13.0+cpu", TAG, index="cpu")
        served.stand_for_every_registry(monkeypatch, tmp_path)
        monkeypatch.setenv("ORCHESTRATOR_TORCH_INDEX", f"{served.url}/cpu")
        monkeypatch.setenv("ORCHESTRATOR_DEBIAN_ARCHIVE", "off")
        yield served


@pytest.fixture
def notices():
    class Notices(progress.Listener, list):
        notice = list.append

    with progress.reported_to(heard := Notices()):
        yield heard


@pytest.fixture
def manifest(project, mirror):
    path = project.manifest(MANIFEST)
    workflows.lock(path)
    return path


def test_a_wheel_for_the_platform_is_preferred_to_a_plain_one_on_an_earlier_index(project, mirror, monkeypatch):
    mirror.publish_wheel("numpy", "2.0", index="extra")
    mirror.publish_wheel("numpy", "2.0", TAG)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{mirror.url}/extra")
    workflows.lock(project.manifest(MANIFEST))
    assert f"numpy-2.0-{TAG}.whl" in (project.folder / "m.lock").read_text()


def test_a_lock_can_be_made_for_a_host_of_another_architecture(project, mirror):
    other = "arm64" if HOST == "amd64" else "amd64"
    version = {"executorch/version.py": f"git_version = '{COMMIT}'"}
    mirror.publish_wheel("executorch", "1.5.1", TAG.replace(MACHINES[HOST], MACHINES[other]), [], version)
    project.manifest(MANIFEST.partition("experiments")[0] + "experiments: {only: {target: export}}")
    sections = project.json("lock", "m.yaml", "--architecture", other)["sections"]
    assert {name.partition("/")[0] for name in sections} == {other}
    assert "Did you mean 'amd64'" in project.run("lock", "m.yaml", "--architecture", "amd").stderr


def versions(manifest, section):
    return {each.name: each.version for each in lockfile.read(manifest.with_suffix(".lock")).sections[section].packages}


def render(manifest, **options):
    return workflows.render(manifest, out=manifest.parent / "rendered", **options)


def test_the_lock_holds_the_wheels_commit_and_exactly_the_packages_needed(manifest, mirror):
    assert [cell.commit for cell in workflows.plan(manifest, locked=True)] == [COMMIT]
    assert set(versions(manifest, f"{HOST}/base/bookworm")) == {"dpkg", "libc6", "mawk", "libstdc++6", "python3"}
    debs, wheels = {"strace": "1", "libunwind8": "1"}, {"executorch": "1.5.1", "numpy": "2.0", "uv": "1"}
    assert versions(manifest, EXPORT) == debs | wheels | {"torch": "2.13.0+cpu"}
    assert "127.0.0.1" not in manifest.with_suffix(".lock").read_text()


def test_a_current_lock_is_left_alone_with_no_request(manifest, mirror):
    mirror.requests.clear()
    assert not workflows.lock(manifest).changed
    assert mirror.requests == []


def test_with_the_cpu_index_off_the_default_torch_is_taken_and_announced(project, mirror, monkeypatch, notices):
    monkeypatch.setenv("ORCHESTRATOR_TORCH_INDEX", "off")
    workflows.lock(path := project.manifest(MANIFEST))
    assert versions(path, EXPORT)["torch"] == "2.13.0"
    assert "default build of torch 2.13.0" in notices[0]
    assert not [each for each in mirror.requests if each.startswith("/cpu")]


def test_a_models_packages_bring_no_cuda_to_a_cpu_torch_that_no_index_offers_now(project, mirror, monkeypatch):
    mirror.publish_wheel("torch", "2.12.0+cpu", TAG, index="cpu")
    mirror.publish_wheel("torch", "2.12.0", requires=["nvidia-cublas"])
    mirror.publish_wheel("nvidia_cublas", "1")
    mirror.publish_wheel("vision", "1", requires=["torch"])
    pinned = MANIFEST + "pins: {torch: 2.12.0}\n"
    workflows.lock(path := project.manifest(pinned))
    monkeypatch.setenv("ORCHESTRATOR_TORCH_INDEX", "off")
    locked = workflows.lock(
        project.manifest(pinned.replace("net.py:build", "{source: net.py:build, packages: vision}"))
    )
    (section,) = [name for name in locked.sections if "/packages/" in name]
    assert versions(path, section).keys() == {"uv", "vision"}


def test_locked_refuses_a_stale_lock_and_leaves_it_as_it_was(manifest, project):
    before = manifest.with_suffix(".lock").read_bytes()
    project.manifest(MANIFEST + "pins: {torch: 2.14.0}\n")
    assert "torch-2.14.0" in project.json("matrix", "m.yaml", "--locked", status=2)["error"]["message"]
    assert manifest.with_suffix(".lock").read_bytes() == before
    workflows.lock(manifest)
    assert versions(manifest, f"{HOST}/export/v1.5.1/torch-2.14.0")["torch"] == "2.14.0"
    assert versions(manifest, EXPORT)["torch"] == "2.13.0+cpu", "other sections stay"


def test_a_pin_that_does_not_exist_is_bad_input(project, mirror):
    with pytest.raises(InputError, match=r"are not available.*torch"):
        workflows.lock(project.manifest(MANIFEST + "pins: {torch: 9.9}\n"))
    assert not (project.folder / "m.lock").exists()


def test_a_miss_under_offline_is_status_3_and_makes_no_request(manifest, mirror, project):
    mirror.requests.clear()
    assert "--offline" in project.json("render", "m.yaml", "--offline", status=3)["error"]["message"]
    assert mirror.requests == []
    render(manifest)
    assert render(manifest, offline=True)


def test_downloads_are_retried_after_a_server_error_or_a_cut_but_not_after_a_refusal(manifest, mirror):
    path = "/debian/pool/dpkg_1.deb"
    mirror.faults[path] = [403]
    with pytest.raises(InfrastructureError, match="HTTP 403"):
        render(manifest)
    assert mirror.requests.count(path) == 1
    mirror.faults[path] = [503, "cut"]
    render(manifest)
    assert mirror.requests.count(path) == 4
    assert (manifest.parent / "rendered/base/debs/dpkg_1.deb").read_bytes() == mirror.files[path]


def test_many_small_files_share_a_few_connections(manifest, mirror):
    mirror.publish_debian(DEBIAN | {f"small{number}": {"Essential": "yes"} for number in range(100)})
    workflows.lock(manifest, update=True)
    before = mirror.connections
    render(manifest)
    assert len(list((manifest.parent / "rendered/base/debs").iterdir())) > 100
    assert mirror.connections - before < 50


def test_a_download_that_is_not_the_locked_file_is_refused_and_not_stored(manifest, mirror, project):
    mirror.files["/debian/pool/dpkg_1.deb"] = b"tampered"
    with pytest.raises(InfrastructureError, match=r"dpkg_1.deb: a copy was refused"):
        render(manifest)
    assert not [path for path in project.home.rglob("*") if path.is_file() and path.read_bytes() == b"tampered"]


def test_a_mirrors_password_is_never_shown(manifest, mirror, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_DEBIAN_MIRROR", mirror.url.replace("//", "//me:hunter2@") + "/debian")
    mirror.faults["/debian/pool/dpkg_1.deb"] = [401]
    with pytest.raises(InfrastructureError, match="HTTP 401") as error:
        render(manifest)
    assert "hunter2" not in error.value.message


def test_an_aged_lock_is_resolved_again_loudly_unless_locked(manifest, mirror, notices):
    mirror.publish_debian(DEBIAN | {"libc6": {"Version": "2"}})
    with pytest.raises(InfrastructureError, match=r"no mirror has the locked file libc6_1.deb"):
        render(manifest, locked=True)
    render(manifest)
    assert any("libc6 1 -> 2" in each for each in notices)
    assert "libc6" not in versions(manifest, EXPORT)
    assert not workflows.lock(manifest, locked=True).changed


def test_an_archive_serves_what_the_mirror_dropped(manifest, mirror, monkeypatch):
    mirror.files["/archive/pool/libc6_1.deb"] = mirror.files.pop("/debian/pool/libc6_1.deb")
    monkeypatch.setenv("ORCHESTRATOR_DEBIAN_ARCHIVE", f"{mirror.url}/archive")
    render(manifest, locked=True)
    assert (manifest.parent / "rendered/base/debs/libc6_1.deb").exists()


def test_rendering_over_an_older_context_leaves_none_of_its_packages(manifest, mirror):
    render(manifest)
    mirror.publish_debian(DEBIAN | {"libc6": {"Version": "2"}})
    assert workflows.lock(manifest, update=True).changed
    render(manifest)
    assert [path.name for path in manifest.parent.glob("rendered/base/debs/libc6*")] == ["libc6_2.deb"]


def test_an_index_needs_debians_signature(project, mirror):
    mirror.publish_debian(DEBIAN, signer=pysequoia.Tsk.generate("Someone else"))
    with pytest.raises(InfrastructureError, match="not signed by a key of Debian's keyring"):
        workflows.lock(project.manifest(MANIFEST))
    mirror.publish_debian(DEBIAN)
    mirror.files[f"/debian/dists/bookworm/main/binary-{HOST}/Packages.xz"] += b"\0\0\0\0"
    with pytest.raises(InfrastructureError, match="not the file that was signed"):
        workflows.lock(project.manifest(MANIFEST))


def test_a_presets_name_stays_text_in_its_dockerfile(project, mirror):
    name = 'a"$HOME\\\nRUN evil'
    project.write("p.json", json.dumps({"configurePresets": [{"name": name}]}))
    path = project.manifest(re.sub(r"linux-\w+", lambda _: json.dumps(name), MANIFEST) + "presets: [p.json]\n")
    (image,) = [each for each in render(path) if each.name.startswith("runner")]
    dockerfile = (path.parent / "rendered/runner-a-home-run-evil/Dockerfile").read_text()
    assert 'LABEL orchestrator.preset="a\\"\\$HOME\\\\ RUN evil"\n' in dockerfile
    assert re.fullmatch(r"[a-z0-9/:-]+", image.tag)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 3", "version: 9", r"m.lock:2: this lock has format 9"),
        ("revisions:", "<<<<<<< HEAD\nrevisions:", r"m.lock:\d: not valid YAML"),
        ('file: "pool/', 'file: "../../', r"m.lock:\d+: .*file cannot be"),
    ],
)
def test_a_damaged_lock_is_refused_and_kept(project, old, new, message):
    text = (REPO / "manifests/sme2.lock").read_text().replace(old, new, 1)
    project.write("m.lock", text)
    with pytest.raises(InputError, match=message):
        workflows.lock(project.manifest())
    assert (project.folder / "m.lock").read_text() == text


@pytest.mark.parametrize("lock", sorted(REPO.glob("manifests/*.lock")), ids=lambda path: path.stem)
@pytest.mark.parametrize("architecture", MACHINES)
def test_a_shipped_lock_serves_either_host_with_images_of_its_own_architecture(lock, architecture):
    locked = workflows.lock(lock.with_suffix(".yaml"), locked=True, offline=True, architecture=architecture)
    images = [name for name in locked.sections if "/sdk/" not in name and not name.startswith("any/")]
    assert {name.partition("/")[0] for name in images} == {architecture}
    assert "://" not in lock.read_text() and "nvidia" not in lock.read_text()


def test_mirrors_and_proxy_come_from_apts_own_settings(project, monkeypatch):
    monkeypatch.delenv("ORCHESTRATOR_DEBIAN_MIRROR", raising=False)
    project.write("etc/os-release", "ID=debian\n")
    project.write(
        "etc/apt/sources.list",
        """\
        # deb http://commented.invalid/debian bookworm main
        deb [arch=amd64] http://one.invalid/debian/ trixie main contrib
        deb http://security.invalid/ trixie-security main
        deb http://vendor.invalid/ trixie stable
        """,
    )
    project.write(
        "etc/apt/sources.list.d/a.sources", "Types: deb\nURIs: mirror+file:///etc/list\nSuites: sid\nComponents: main\n"
    )
    project.write("etc/list", "https://two.invalid/debian\n")
    project.write("etc/apt/apt.conf.d/proxy", 'Acquire::http::Proxy "http://proxy.invalid:3142";\n')
    settings = debian.discover_settings(OnDemand(project.home), project.folder)
    assert settings.mirrors == ["http://one.invalid/debian", "https://two.invalid/debian"]
    assert settings.transport.proxy == "http://proxy.invalid:3142"
