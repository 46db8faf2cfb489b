"""Builds on a Mac, and of an AAR. The Mac is this host with stand-ins for Apple's commands, and really compiles."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.stand_in import WORK, as_a_mac, write
from tests.support import Project

MANIFEST = """\
source: {}
revisions: main
models: {{triple: 'executorch:examples/models/triple.py'}}
exports: {{fp32: {{backend: xnnpack}}}}
experiments:
  on: {{preset: mac-arm64, target: mac}}
"""


@pytest.fixture
def mac(tmp_path, registries, upstream, monkeypatch):

    registries.publish_wheel("torch", "2.13.0", "py3-none-macosx_11_0_arm64", files={"torchgen/__init__.py": ""})
    registries.publish_wheel("setuptools", "1")
    registries.publish_wheel("pyyaml", "2", files={"yaml.py": ""})
    project = Project(tmp_path / "project", tmp_path / "a home with spaces", ORCHESTRATOR_MAC="local")
    project.write("m.yaml", MANIFEST.format(upstream.url))
    project.tools = tmp_path / "tools"
    as_a_mac(project.tools)
    monkeypatch.setenv("PATH", f"{project.tools}{os.pathsep}{os.environ['PATH']}")
    return project


def executed(builds):
    return [step["kind"] for step in builds["steps"] if not step["cached"]]


@pytest.mark.long
def test_a_mac_build_is_native_says_so_and_has_xcode_and_the_sdk_in_its_key(mac):
    first = mac.json("build", "m.yaml", "--package", "xcframework")
    (runner,), (package,) = first["runners"], first["packages"]
    assert (runner["sealed"], runner["image"], package["sealed"]) == (False, "", False)
    assert (runner["toolchain"]["xcode"], runner["toolchain"]["sdk"]) == ("Xcode 16.4", "15.5 24F74")
    assert b"KleidiAI 1.21.0" in Path(runner["path"]).read_bytes()
    assert subprocess.run([runner["path"], "--x"], capture_output=True).stderr.startswith(b"ERROR: unknown")
    assert Path(package["paths"][0], "ios-arm64/libexecutorch.a").read_text() == "Xcode 16.4\n"
    assert "macosx_11_0_arm64.whl" in (mac.folder / "m.lock").read_text() and not (mac.home / "engine").exists()
    assert not list(Path("/tmp").glob(f"orchestrator-{os.getuid()}-{first['steps'][0]['key'][:12]}"))

    assert "built natively and not sealed" in mac.run("build", "m.yaml", "--locked").stdout
    assert executed(mac.json("build", "m.yaml")) == []
    write(mac.tools, {"xcodebuild": "#!/bin/sh\necho Xcode 26.0\n"})
    assert executed(mac.json("build", "m.yaml", "--offline")) == ["runner", "runner"]  # It, and the install tree.


def test_a_failed_mac_build_shows_its_first_error(mac, upstream):
    upstream.branch("broken-mac", upstream.second, {WORK: "oops\n"})
    error = mac.json("build", "m.yaml", "--revision", "broken-mac", status=1)["error"]
    assert f"compiling failed: {WORK}:1" in error["message"] and "shell" not in error["remedy"]


def test_no_mac_a_host_that_is_none_and_a_mac_without_tools_each_have_their_message(mac):
    def refusal(command, status, **environment):
        return mac.json(command, "m.yaml", status=status, env=environment)["error"]["message"]

    assert "m.yaml:6: target 'mac' needs a Mac" in refusal("matrix", 2, ORCHESTRATOR_MAC="")
    assert "m.yaml:6: preset 'mac-arm64' is built on a Mac" in refusal("build", 2, ORCHESTRATOR_MAC="")
    assert "is not an ssh destination" in refusal("build", 2, ORCHESTRATOR_MAC="-oProxyCommand=x")
    (mac.tools / "xcrun").unlink()
    assert refusal("build", 3) == "this host has no sdk and no clang"
    (mac.tools / "uname").unlink()
    assert "this host runs linux, and is no Mac" in refusal("build", 2)
    assert not (mac.folder / "m.lock").exists()


@pytest.mark.long
def test_an_aar_is_built_by_the_revisions_own_script_and_labelled_unsealed(mac, tmp_path):
    assert (
        "has no ndk"
        in mac.json("build", "m.yaml", "--package", "aar", status=3, env={"ANDROID_NDK": ""})["error"]["message"]
    )
    write(tmp_path, {"sdk/platforms/android-34/x": "", "sdk/ndk/source.properties": "Pkg.Revision = 28.2.1\n"})
    write(mac.tools, {"java": "#!/bin/sh\necho 'openjdk version \"17.0.1\"' >&2\n"})
    (mac.tools / "java").chmod(0o755)
    android = {"ANDROID_HOME": str(tmp_path / "sdk"), "ANDROID_NDK": str(tmp_path / "sdk/ndk"), "JAVA_HOME": ""}
    (package,) = mac.json("build", "m.yaml", "--package", "aar", env=android)["packages"]
    assert (package["sealed"], package["toolchain"]["ndk"]) == (False, "28.2.1")
    assert Path(package["paths"][0]).read_text() == "arm64-v8a\n"


def test_an_optional_mac_that_lacks_its_tools_is_skipped_and_the_rest_goes_on(mac):
    text = (mac.folder / "m.yaml").read_text().replace("target: mac", "target: mac, optional: true")
    mac.write("m.yaml", text + "  here: {preset: linux-small, target: container}\n")
    (mac.tools / "xcrun").write_text("#!/bin/sh\nexit 1\n")
    done = mac.run("lock", "m.yaml")
    assert done.returncode == 0 and "optional experiment on is skipped: this host has no sdk" in done.stderr
    assert "/source/" in (mac.folder / "m.lock").read_text()
