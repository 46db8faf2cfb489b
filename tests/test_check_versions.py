"""`check --against` a file of dependencies, in the forms that apps write them in."""

import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import workflows
from orchestrator.plan.selection import select
from tests import shipments
from tests.support import V151, V160

AAR = "org.pytorch:executorch-android"
CATALOGUE = "gradle/libs.versions.toml"
GROOVY = "app/build.gradle"
KOTLIN = "app/build.gradle.kts"
GIT = "https://github.com/pytorch/executorch"


def resolved(state, version=2, address=f"{GIT}.git"):
    state = {"revision": "e" * 40, **state}
    if version == 1:
        pin = {"package": "executorch", "repositoryURL": address, "state": {"branch": None, "version": None, **state}}
        return json.dumps({"object": {"pins": [pin]}, "version": 1}, indent=2)
    other = {"identity": "swift-log", "location": "https://example.com/swift-log", "state": {"version": "1.5.1"}}
    pin = {"identity": "executorch", "kind": "remoteSourceControl", "location": address, "state": state}
    return json.dumps({"pins": [pin, other], "version": version}, indent=2, separators=(",", " : "))


# The first file of each is the one to check against. @V is the version.
EXACT = [
    {KOTLIN: f'dependencies {{\n  implementation("{AAR}:@V")\n}}'},
    {GROOVY: f"implementation '{AAR}:@V@aar'"},
    {GROOVY: f"implementation('{AAR}-vulkan:@V!!') {{ exclude group: 'com.facebook.fbjni' }}"},
    {GROOVY: "implementation group: 'org.pytorch', name: 'executorch-android', version: '@V'"},
    {KOTLIN: 'val et = "@V"\napi(\n  group = "org.pytorch",\n  name = "executorch-android",\n  version = et,\n)'},
    {KOTLIN: f'// implementation("{AAR}:0.1.0")\n/* "{AAR}:0.2.0" /* */ "{AAR}:0.3.0" */\napi("{AAR}:@V")'},
    {KOTLIN: f'pickFirsts += "**/libc++_shared.so"\nmaven("https://example.com/*")\napi("{AAR}:@V")\n// */'},
    {GROOVY: f"/* libs/*.aar, it's gone */\nimplementation '{AAR}:@V'"},
    {KOTLIN: f'val executorchVersion: String = "@V" // pinned\nimplementation("{AAR}:$executorchVersion")'},
    {KOTLIN: f'val runtime = "{AAR}:@V"\nadd("gpuImplementation", runtime)'},
    {GROOVY: f"def et_version = '@V'\nimplementation '{AAR}:' + et_version"},
    {GROOVY: f'api "{AAR}:${{rootProject.ext.etVersion}}"', "build.gradle": "ext {\n  etVersion = '@V'\n}"},
    {GROOVY: f'api "{AAR}:$versions.et"', "build.gradle": "ext.versions = [\n  kotlin: '2.1.0',\n  et: '@V'\n]"},
    {GROOVY: f"implementation 'a:b:1',\n  '{AAR}:@V'"},
    {KOTLIN: f'api("a:b:1") {{\n exclude(\n  module = "executorch-android",\n )\n}}\napi("{AAR}:@V")'},
    {KOTLIN: f'object Versions {{\n  const val et = "@V"\n}}\napi("{AAR}:${{Versions.et}}")'},
    {
        GROOVY: f'api "{AAR}:$et"',
        "build.gradle": "apply from: 'gradle/versions.gradle'",
        "gradle/versions.gradle": "ext { et = '@V' }",
        "gradle.properties": "et=0.1.0",
    },
    {GROOVY: f'apply from: "$rootDir/v.gradle"\napi "{AAR}:$et"', "v.gradle": "ext.et = '@V'"},
    {GROOVY: f'api "{AAR}:$etVersion"', "gradle.properties": "# etVersion=0.1.0\netVersion = @V\n"},
    {KOTLIN: f'val etVersion: String by project\napi("{AAR}:$etVersion")', "gradle.properties": "etVersion=@V"},
    {KOTLIN: f'api("{AAR}:${{property("et.version")}}")', "gradle.properties": "et.version=@V"},
    {KOTLIN: f'val et = providers.gradleProperty("et").get()\napi("{AAR}:$et")', "gradle.properties": "et=@V"},
    {KOTLIN: f'val et = providers.gradleProperty("et")\n  .orElse("@V")\napi("{AAR}:${{et.get()}}")'},
    {KOTLIN: f'val et = (findProperty("et") as? String) ?: "0.1.0"\napi("{AAR}:$et")', "gradle.properties": "et=@V"},
    {KOTLIN: f'api("{AAR}:${{rootProject.extra["et"]}}")', "build.gradle.kts": 'extra["et"] = "@V"'},
    {KOTLIN: f'api("{AAR}:${{libs.versions.et.core.get()}}")', CATALOGUE: '[versions]\net-core = "@V"'},
    {
        KOTLIN: "implementation(libs.pytorch.runtime)\nimplementation(libs.gson)",
        CATALOGUE: f'[libraries]\npytorch-runtime = "{AAR}:@V"\nunused = "{AAR}:0.1.0"\ngson = "a:gson:2"',
    },
    {KOTLIN: "api(libs.bundles.ml)", CATALOGUE: f'[libraries]\net = "{AAR}:@V"\n[bundles]\nml = ["et"]'},
    {CATALOGUE: f'[versions]\net = "@V"\n[libraries]\net = {{ module = "{AAR}", version.ref = "et" }}'},
    {CATALOGUE: '[libraries]\net = { group = "org.pytorch", name = "executorch-android", version = "@V" }'},
    {CATALOGUE: f'[libraries.et]\nmodule = "{AAR}"\nversion = {{ strictly = "@V" }}'},
    {"app/gradle.lockfile": f"# A lock\ncom.example:other:1.5.1=x\n{AAR}:@V=releaseRuntimeClasspath\nempty="},
    *({"Package.resolved": resolved({"branch": "swiftpm-@V"}, version)} for version in (1, 2, 3)),
    {"Package.resolved": resolved({"branch": "swiftpm-@V"}, address="git@github.com:pytorch/executorch")},
    {"requirements.txt": "optimum-executorch==0.1.0\n# executorch==0.1.0\nExecuTorch[vgf] == @V  # pinned"},
    {"requirements.txt": "executorch==@V+cpu ; os_name == 'posix' \\\n  --hash=sha256:00 \\\n  --hash=sha256:11"},
    {"requirements.in": "executorch>=1\n-c pins/all.txt", "pins/all.txt": "-r ../requirements.in\nexecutorch==@V"},
    {"requirements.txt": "./wheels/executorch-@V-cp311-cp311-linux_x86_64.whl"},
    {"requirements.txt": f"executorch @ git+{GIT}.git@v@V"},
    {"uv.lock": '[[package]]\nname = "executorch"\nversion = "@V"\nsource = { registry = "https://example.com" }'},
    {"poetry.lock": '[[package]]\nname = "executorch"\nversion = "@V"\n[package.source]\ntype = "legacy"'},
    {"pylock.toml": 'lock-version = "1.0"\n[[packages]]\nname = "executorch"\nversion = "@V"'},
    {"Pipfile.lock": '{"_meta": {}, "default": {"executorch": {"version": "==@V"}}, "develop": {}}'},
    {"Pipfile": '[packages]\nexecutorch = "==@V"'},
    {"pyproject.toml": '[project]\nname = "executorch-demo"\ndependencies = ["executorch==@V", "numpy"]'},
    {"pyproject.toml": '[dependency-groups]\nml = ["executorch==@V", { include-group = "dev" }]'},
    {"pyproject.toml": '[tool.poetry.group.ml.dependencies]\nexecutorch = { version = "@V", extras = [] }'},
]

# Each has the right version somewhere in it, or allows it.
UNTOLD = [
    {KOTLIN: f'// implementation("{AAR}:1.5.1")'},
    {KOTLIN: f'implementation("{AAR}:1.+")'},
    {KOTLIN: f'implementation("{AAR}:latest.release")'},
    {KOTLIN: f'implementation("{AAR}:[1.5.1,2)")'},
    {KOTLIN: f'implementation("{AAR}:1.5.1" + suffix)'},
    {KOTLIN: f'implementation("{AAR}:${{Versions.executorch}}")', "gradle.properties": "executorch=1.5.1"},
    {KOTLIN: f'val et = if (old) "1.4.1" else "1.5.1"\napi("{AAR}:$et")'},
    {KOTLIN: f'var et = "1.5.1"\nif (old) {{ et = "1.4.1" }}\napi("{AAR}:$et")'},
    {KOTLIN: f'var et = "1.5.1"\net += "-SNAPSHOT"\napi("{AAR}:$et")'},
    {KOTLIN: f'val et = System.getenv("ET") ?: "1.5.1"\napi("{AAR}:$et")'},
    {KOTLIN: f'val a = "$b$b"\nval b = "$a$a"\napi("{AAR}:$a")'},
    {KOTLIN: f'api("{AAR}:1.5.1") {{\n  version {{ strictly("1.4.1") }}\n}}'},
    {KOTLIN: f'if (local) api(files("libs/executorch.aar")) else api("{AAR}:1.5.1")'},
    {KOTLIN: f'api("{AAR}:1.5.1")\neachDependency {{ if (requested.group == "org.pytorch") useVersion("1.4.1") }}'},
    {KOTLIN: f'val unused = "{AAR}:1.5.1"\nimplementation(files("libs/runtime.aar"))'},
    {KOTLIN: f'println("{AAR}:1.5.1")'},
    {KOTLIN: "implementation(libs.executorch.android)"},
    {GROOVY: f"api '{AAR}:$et'", "gradle.properties": "et=1.5.1"},
    {GROOVY: "api(name: 'executorch-1.5.1', ext: 'aar')"},
    {CATALOGUE: '[versions]\nexecutorch = "1.5.1"'},
    {CATALOGUE: f'[libraries]\net = {{ module = "{AAR}", version = {{ require = "[1,2)", prefer = "1.5.1" }} }}'},
    {CATALOGUE: f'[libraries]\net = "{AAR}:1.5.1'},
    {"Package.resolved": resolved({"branch": "main"})},
    {"Package.resolved": resolved({})},
    {"Package.resolved": resolved({"branch": "swiftpm-1.5.1"}, address="https://example.com/fork/executorch")},
    {"Package.resolved": "[" * 100_000},
    {"Package.swift": f'.package(url: "{GIT}.git", branch: "swiftpm-1.5.1")'},
    {"requirements.txt": "executorch"},
    {"requirements.txt": "executorch>=1.5.1"},
    {"requirements.txt": "executorch==1.5.*"},
    {"requirements.txt": "executorch==1.5.1; sys_platform == 'linux'\nexecutorch; sys_platform == 'darwin'"},
    {"requirements.txt": "executorch==1.5.1\n-r absent.txt"},
    {"requirements.txt": "-e third_party/executorch\noptimum-executorch==1.5.1"},
    {"uv.lock": '[[package]]\nname = "executorch"\nversion = "1.5.1"\nsource = { editable = "../executorch" }'},
    {"pyproject.toml": '[tool.poetry.dependencies]\nexecutorch = "^1.5.1"'},
    {"pyproject.toml": 'project.dependencies = ["executorch==1.5.1"]\ntool.uv.sources.executorch.path = "../et"'},
]

OTHER = [
    {KOTLIN: f'implementation("{AAR}:1.5.1-SNAPSHOT")'},
    {KOTLIN: f'implementation("{AAR}:1.5.1-rc2")'},
    {KOTLIN: f'implementation("{AAR}:1.5.10")'},
    {KOTLIN: f'implementation("{AAR}:1.4.+")'},
    {GROOVY: f"implementation '{AAR}:1.5.1'\nresolutionStrategy.force '{AAR}:1.4.1'"},
    {"Package.resolved": resolved({"branch": "swiftpm-1.5.1.20260731"})},
    {"requirements.txt": "executorch<1.5"},
    {"requirements.txt": "executorch==1.5.1.dev20260901"},
    {
        "uv.lock": '[[package]]\nname = "executorch"\nversion = "1.5.1"\n'
        '[[package]]\nname = "executorch"\nversion = "1.0.1"'
    },
]

AT_A_COMMIT = [
    {"requirements.txt": f"-e git+{GIT}@@C#egg=executorch"},
    {"uv.lock": f'[[package]]\nname = "executorch"\nversion = "1.5.1"\nsource = {{ git = "{GIT}?rev=main#@C" }}'},
    {
        "poetry.lock": '[[package]]\nname = "executorch"\nversion = "1.5.1"\n'
        'source = { type = "git", resolved_reference = "@C" }'
    },
    {"pylock.toml": '[[packages]]\nname = "executorch"\nvcs = { type = "git", commit-id = "@C" }'},
    {"Pipfile.lock": f'{{"default": {{"executorch": {{"git": "{GIT}", "ref": "@C"}}}}}}'},
]


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    return shipments.make(tmp_path_factory.mktemp("versions") / "shipped")


def check(shipped, app, files, change=str.encode, **values):
    for name, text in {**files, "settings.gradle": ""}.items():
        for mark, value in values.items():
            text = text.replace(f"@{mark}", value)
        (app / name).parent.mkdir(parents=True, exist_ok=True)
        (app / name).write_bytes(change(textwrap.dedent(text)))
    return workflows.check(shipped, against=[app / next(iter(files))])


def on_windows(text):
    return text.replace("\n", "\r\n").encode("utf-8-sig")


@pytest.mark.parametrize("files", EXACT)
def test_an_exact_version_matches_or_is_named(shipped, tmp_path, files):
    assert check(shipped, tmp_path, files, V="1.5.1").problems == ()
    assert check(shipped, tmp_path, files, on_windows, V="1.5.1").problems == ()
    checked = check(shipped, tmp_path, files, V="1.4.1")
    (problem,) = checked.problems
    assert (checked.exit_status, problem.kind) == (1, "version")
    assert "1.4.1" in problem.message and "v1.5.1" in problem.message and "--revision v1.4.1" in problem.remedy


@pytest.mark.parametrize("files", UNTOLD)
def test_what_does_not_tell_never_passes(shipped, tmp_path, files):
    assert check(shipped, tmp_path, files).exit_status == 2


@pytest.mark.parametrize("files", OTHER)
def test_a_nightly_or_a_second_version_is_a_mismatch(shipped, tmp_path, files):
    assert [problem.kind for problem in check(shipped, tmp_path, files).problems] == ["version"]


@pytest.mark.parametrize("files", AT_A_COMMIT)
def test_a_package_from_git_is_judged_by_its_commit(shipped, tmp_path, files):
    assert check(shipped, tmp_path, files, C=V151).exit_status == 0
    assert check(shipped, tmp_path, files, C=V160).exit_status == 1


def test_the_message_has_the_line_and_the_cure(project, shipped):
    project.write("build.gradle.kts", f'/*\n*/\ndependencies {{\n  implementation("{AAR}:1.4.1")\n}}\n')
    done = project.run("check", shipped, "--against", "build.gradle.kts")
    assert done.returncode == 1
    assert (
        f"failed: build.gradle.kts:4: the app has `{AAR}:1.4.1`" in done.stdout and f"Use `{AAR}:1.5.1`" in done.stdout
    )


def test_no_published_package_matches_an_unreleased_commit(tmp_path):
    shipped = shipments.make(tmp_path / "shipped", release=None)
    (problem,) = check(shipped, tmp_path, EXACT[0], V="1.5.1").problems
    assert f"unreleased commit {V151}" in problem.message and "build --package aar" in problem.remedy
    assert check(shipped, tmp_path, {"Package.resolved": resolved({"revision": V151})}).exit_status == 0


@pytest.mark.parametrize(("version", "revision"), [("1.3.1", "v1.3.1"), ("1.4.0", "tags/v1.4.0")])
def test_the_cure_is_a_revision_that_can_be_shipped(project, shipped, tmp_path, version, revision):
    (problem,) = check(shipped, tmp_path, EXACT[0], V=version).problems
    assert f"`--revision {revision}`" in problem.remedy
    assert select(project.manifest(), revisions=[revision]).errors == {}


def test_a_release_that_was_not_published_to_maven_is_not_recommended(tmp_path):
    shipped = shipments.make(tmp_path / "shipped", release="v1.4.1")
    (problem,) = check(shipped, tmp_path, EXACT[0], V="1.4.0").problems
    assert "build --package aar" in problem.remedy and f"{AAR}:1.4.1" not in problem.remedy


def test_the_artifact_must_have_the_models_backend(tmp_path):
    shipped = shipments.make(tmp_path / "shipped", backends=("VulkanBackend",))
    (problem,) = check(shipped, tmp_path, EXACT[0], V="1.5.1").problems
    assert problem.kind == "backend" and f"{AAR}-vulkan:1.5.1" in problem.remedy
    assert check(shipped, tmp_path, {KOTLIN: f'api("{AAR}-vulkan:1.5.1")'}).exit_status == 0
    assert check(shipped, tmp_path, {KOTLIN: f'gpuApi("{AAR}-vulkan:1.5.1")\ncpuApi("{AAR}:1.5.1")'}).exit_status == 2


def test_utf16_and_an_address_with_a_password(shipped, tmp_path):
    (problem,) = check(shipped, tmp_path, {"r.txt": "executorch==1.5.1"}, lambda text: text.encode("utf-16")).problems
    assert "UTF-16" in problem.message
    for revision in ("main", V151):
        files = {"r.txt": f"executorch @ git+https://me:sesame@example.com/executorch@{revision}"}
        checked = check(shipped, tmp_path, files)
        assert "git+https" in repr(checked) and "sesame" not in repr(checked)


@given(st.sampled_from(EXACT), st.data())
def test_a_mangled_file_of_another_version_never_passes_or_crashes(shipped, files, data):
    name, text = next(iter(files.items()))
    place = data.draw(st.integers(0, len(text)))
    mangled = (
        text[:place]
        + data.draw(st.text("\"'{}[]()$\\/*=:,.\n ", max_size=3))
        + text[place + data.draw(st.integers(0, 5)) :]
    )
    assert check(shipped, shipped.with_name("app"), files | {name: mangled}, V="1.4.0").exit_status in (1, 2)
