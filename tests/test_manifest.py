"""Manifests: what they expand to, and how a bad one is refused."""

import json
import textwrap

import jsonschema
import pytest
import yaml

from orchestrator import workflows
from orchestrator.errors import InputError
from orchestrator.imaging.contents import host_architecture
from tests.support import MANIFEST, REPO

IDS = ["v1.5.1/net/fp32/on/t1", "v1.5.1/net/fp32/off/t1"]
FOREIGN = "linux-arm64" if host_architecture() == "amd64" else "linux-x86_64"


def ids(path, **options):
    return [cell.id for cell in workflows.plan(path, **options)]


def test_cells_are_the_product_of_the_axes_as_narrowed(project):
    path = project.manifest("""\
        revisions: [1.5.1, v1.6.0]
        models: {a: net.py:build, b: {source: net.py:build}}
        exports:
          fp32: {backend: xnnpack}
          int8: {backend: xnnpack, precision: int8, models: a}
        experiments:
          x: {preset: linux-arm64, target: qemu, revisions: 1.6.0, threads: [1, 4], exports: [int8]}
          y: {preset: linux-arm64, target: {kind: qemu}, models: [b]}
        """)
    assert ids(path) == ["v1.5.1/b/fp32/y/t1", "v1.6.0/a/int8/x/t1", "v1.6.0/a/int8/x/t4", "v1.6.0/b/fp32/y/t1"]


def test_names_that_yaml_would_turn_into_other_things_stay_text(project):
    text = MANIFEST.replace("net:", "1.10:").replace("fp32:", "0123456:")
    assert ids(project.manifest(text)) == ["v1.5.1/1.10/0123456/on/t1", "v1.5.1/1.10/0123456/off/t1"]


def test_only_matches_whole_ids_and_a_star_crosses_slashes(project):
    path = project.manifest()
    assert ids(path, only=["*/off/*"]) == IDS[1:]
    assert ids(path, only=["*/off/*", IDS[0]]) == IDS
    with pytest.raises(InputError, match="--only 'off' selects no cell"):
        ids(path, only=["off"])


def test_revisions_on_the_command_line_replace_the_manifests(project):
    assert ids(project.manifest(), revisions=["1.6.0", "v1.6.0"]) == [each.replace("1.5.1", "1.6.0") for each in IDS]


SAVED_AS = {
    "with a byte order mark": lambda text: text.encode("utf-8-sig"),
    "in UTF-16": lambda text: text.encode("utf-16"),
    "with CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "with trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "with no-break spaces in a comment": lambda text: f"# a:\xa0b\n{text}".encode(),
    "with one revision in two spellings": lambda text: text.replace("[v1.5.1]", "[v1.5.1, 1.5.1]").encode(),
    "with document markers": lambda text: f"---\n{text}...\n".encode(),
    "indented as a whole": lambda text: textwrap.indent(text, "  ").encode(),
    "as JSON": lambda text: json.dumps(yaml.load(text, yaml.BaseLoader)).encode(),
    "with a single value for a list": lambda text: text.replace("[v1.5.1]", "v1.5.1").encode(),
    "with numbers as text": lambda text: text.replace("qemu}", 'qemu, threads: "1", runs: "3"}').encode(),
    "in another letter case": lambda text: text.replace("xnnpack", "XNNPACK").replace("qemu", "QEMU").encode(),
    "with a section left empty": lambda text: f"{text}presets:\npins:\n".encode(),
    "with anchors and merges": lambda text: (
        text.replace("  on: {", "  on: &on {").replace("off, target: qemu}", "off, <<: *on}").encode()
    ),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_manifest_reads_the_same_however_it_was_saved(project, how):
    assert ids(project.manifest(SAVED_AS[how](MANIFEST))) == IDS


@pytest.mark.parametrize(
    ("old", "new", "line", "cause", "remedy"),
    [
        ("experiments:", "experimnts:", 6, "unknown key 'experimnts'", "Did you mean 'experiments'?"),
        ("{backend:", "{bakend:", 5, "unknown key 'bakend' in exports.fp32", "Did you mean 'backend'?"),
        ("64, target: qemu", "64, target: {knd: qemu}", 7, "unknown key 'knd'", "Did you mean 'kind'?"),
        ("{baseline:", "{baselin:", 10, "unknown key 'baselin'", "Did you mean 'baseline'?"),
        ("  off:", "  on:", 8, "duplicate key 'on', first given on line 7", "Rename or remove"),
        ("xnnpack}", "xnpack}", 5, "cannot be 'xnpack'", "Did you mean 'xnnpack'?"),
        ("xnnpack}", "xnnpack, precision: int3}", 5, "cannot be 'int3'", "int8"),
        ("xnnpack}", "xnnpack, tolerance: -1}", 5, "cannot be '-1'", "greater than or equal to 0"),
        ("{backend: xnnpack}", "{}", 5, "exports.fp32 has no 'backend'", "Add `backend:`"),
        ("{backend: xnnpack}", "", 5, "exports.fp32 is empty", "Give it a value"),
        ("linux-arm64,", "linux-amr64,", 7, "unknown preset 'linux-amr64'", "Did you mean 'linux-arm64'?"),
        ("linux-arm64,", "linux-traced,", 7, "unknown preset 'linux-traced'", ""),
        ("linux-arm64,", "linux-x86_64,", 7, "builds for x86_64, which target 'qemu' cannot run", "container"),
        (
            "linux-arm64, target: qemu",
            f"{FOREIGN}, target: container",
            7,
            "which target 'container' cannot run",
            "Use a",
        ),
        ("64, target: qemu", "64, target: qmeu", 7, "unknown target 'qmeu'", "Did you mean 'qemu'?"),
        ("64, target: qemu", "64, target: qmeu, optional: true", 7, "unknown target", "Did you mean 'qemu'?"),
        ("64, target: qemu", "64, target: fvp", 7, "target 'fvp' cannot run", "another preset"),
        ("64, target: qemu", "64, target: ssh", 7, "names no machine", "host: user@board"),
        ("64, target: qemu", "64, target: mac", 7, "which target 'mac' cannot run", "qemu"),
        ("64, target: qemu", "64, target: {kind: adb, host: x}", 7, "takes no `host`", "Remove it"),
        ("64, target: qemu", "64, target: qemu, affinity: 0x1", 7, "cannot tie a process", "Remove"),
        ("64, target: qemu", "64, target: adb, affinity: 0x0", 7, "names no CPU", "0xf0"),
        ("64, target: qemu", "64, target: qemu, args: --num_executions=9", 7, "experiment's own keys", "Remove"),
        ("64, target: qemu", "64, target: qemu, mode: xnntrace", 10, "in kernel names", "same mode"),
        ("linux-arm64,", "python,", 7, "a wheel's own runtime", "target: container"),
        ("linux-arm64,", "--help,", 7, "unknown preset '--help'", "linux-arm64"),
        ("64, target: qemu", "64, target: qemu, threads: [0]", 7, "cannot be '0'", "greater than or equal to 1"),
        ("64, target: qemu", "64, target: qemu, threads: [2, 2]", 7, "2 is listed twice", "Remove one"),
        ("64, target: qemu", "64, target: qemu, runs: many", 7, "cannot be 'many'", "a whole number"),
        ("64, target: qemu", "64, target: qemu, models: nte", 7, "'nte' is not one of the models", "'net'"),
        ("64, target: qemu", "64, target: qemu, cmake: {-DFOO: 1}", 7, "cannot be a CMake variable", "no -D"),
        ("64, target: qemu", "64, target: qemu, pins: {ndk: 28}", 7, "not an NDK release", "r28c"),
        ("64, target: qemu", "64, target: qemu, pins: {xnnpack: ./gone}", 7, "no such checkout", "Check the path"),
        ("64, target: qemu", "64, target: qemu, pins: {torch: new}", 7, "not a version", "2.13.0"),
        ("[v1.5.1]", "[v1.5.2]", 1, "unknown release 'v1.5.2'", "v1.5.1, v1.6.0, or tags/v1.5.2"),
        ("[v1.5.1]", "[v9.9.9]", 1, "unknown release 'v9.9.9'", "name its torch"),
        ("[v1.5.1]", "[--upload-pack=x]", 1, "is no revision", "pr/123"),
        ("[v1.5.1]", "['main; touch x']", 1, "is no revision", "pr/123"),
        ("[v1.5.1]", "['main..next']", 1, "is no revision", "pr/123"),
        ("[v1.5.1]", "['https://me:secret@host.invalid/x#main']", 1, "cannot hold credentials", "helper"),
        ("[v1.5.1]", "[./gone]", 1, "no such checkout", "Check the path"),
        ("[v1.5.1]", "[main]\nsource: 'ext::sh -c x'", 2, "is no git address", "a URL or a path"),
        ("net.py:build", "executorch:../net.py:build", 3, "names no file of the revision", "executorch:FILE.py"),
        ("64, target: qemu", "64, target: qemu, pins: {torch: 2.13.0+cu128}", 7, "CPU build", "Write 2.13.0"),
        ("net.py:build", "{source: net.py:build, root: net.py}", 3, "is not a folder", "holds the model"),
        ("revisions:", "```yaml\nrevisions:", 1, "Markdown fence", "Remove"),
        ("net.py:build", "nett.py:build", 3, "no such model file", "Did you mean 'net.py'?"),
        ("net.py:build", "net.py:biuld", 3, "net.py has no function 'biuld'", "Did you mean 'build'?"),
        ("net.py:build", "net.py", 3, "names no function", "FILE.py:FUNCTION"),
        ("net.py:build", "models\\net.py:build", 3, "no such model file", "'/'"),
        ("net.py:build", "{source: net.py:build, inputs: net.py:data}", 3, "has no function 'data'", "build"),
        ("net.py:build", "gone.pte", 3, "no such model file", ""),
        ("net.py:build", "m.yaml", 3, "m.yaml is no config of export_llm", "`base`"),
        ("  net:", "  ../up:", 3, "cannot be a name", "no '/'"),
        ("  fp32:", "  given:", 5, "kept for .pte models", "Rename"),
        ("baseline: off", "baseline: of", 10, "'of' is no experiment, export or revision", "Did you mean 'off'?"),
        ("baseline: off", "baseline: fp32", 10, "are not of one kind", "two experiments"),
        ("baseline: off", "baseline: on", 10, "compared with itself", "Change one side"),
        ("  net:", "\xa0\xa0net:", 3, "U+00A0 NO-BREAK SPACE", "plain space"),
        ("  off:", "  \u2003off:", 8, "U+2003 EM SPACE", "plain space"),
        ("revisions: ", "revisions:\xa0", 1, "NO-BREAK SPACE", "plain space"),
        ("net: net", "net:\xa0net", 3, "NO-BREAK SPACE", "plain space"),
        ("64, target: qemu", "64, target: qemu, cmake: {A:\xa0ON}", 7, "NO-BREAK SPACE", "plain space"),
        ("  - {", "  -\xa0{", 10, "NO-BREAK SPACE", "plain space"),
        ("build", "build\xa0# mine", 3, "NO-BREAK SPACE", "plain space"),
        ("  net:", "\tnet:", 3, "indented with a tab", "spaces"),
        ("{backend: xnnpack}", "{backend: xnnpack", 6, "not valid YAML", "from line 5"),
        ("  net:", "  n\x00et:", 3, "control character", "UTF-8"),
    ],
)
def test_bad_input_is_refused_with_its_file_line_cause_and_remedy(project, old, new, line, cause, remedy):
    assert MANIFEST.count(old) == 1
    path = project.manifest(MANIFEST.replace(old, new))
    with pytest.raises(InputError) as refusal:
        workflows.matrix(path)
    assert refusal.value.message.startswith(f"{path}:{line}: ")
    assert cause in refusal.value.message
    assert remedy in refusal.value.remedy
    assert not project.home.exists(), "nothing may be stored or downloaded first"


def test_an_experiment_that_is_narrowed_to_nothing_is_refused(project):
    text = MANIFEST.replace("  net:", "  other: net.py:build\n  net:").replace("xnnpack}", "xnnpack, models: net}")
    with pytest.raises(InputError, match=r"m.yaml:8: experiment 'on' has no cells"):
        ids(project.manifest(text.replace("64, target: qemu", "64, target: qemu, models: other")))


def test_a_revision_that_looks_like_a_number_stays_text(project):
    planned = workflows.plan(project.manifest(MANIFEST.replace("[v1.5.1]", "[1.10, 0123456, 12e4567, 1.5.1]")))
    assert [*dict.fromkeys(cell.revision for cell in planned)] == ["1.10", "0123456", "12e4567", "v1.5.1"]


def test_costs_in_different_units_are_not_compared(project):
    native = "linux-x86_64" if host_architecture() == "amd64" else "linux-arm64"
    path = project.manifest(MANIFEST.replace("linux-arm64, target: qemu", f"{native}, target: container"))
    with pytest.raises(InputError, match="'off' is in instructions and 'on' in ms"):
        ids(path)


def test_names_that_would_share_an_output_folder_are_refused(project):
    path = project.manifest(MANIFEST.replace("  off:", "  ON:").replace("baseline: off", "baseline: ON"))
    with pytest.raises(InputError, match="would share the folder"):
        workflows.matrix(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"- a\n- b\n", "cannot be a list"),
        ("models: {caf\xe9: a}".encode("latin-1"), "not UTF-8"),
        (b"a: " + b"[" * 100_000, "nest"),
        (b"a: &a [*a]", "too many values"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)), "too many values"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_manifest_is_named_as_such(project, content, cause):
    with pytest.raises(InputError, match=cause):
        ids(project.manifest(content))


def test_an_optional_experiment_without_its_target_is_skipped_with_no_download_or_engine(project):
    project.manifest(f"""\
        revisions: [v1.5.1]
        models: {{net: net.py:build}}
        exports: {{fp32: {{backend: xnnpack}}}}
        experiments:
          phone: {{preset: android-arm64-v9a, target: {{kind: adb, serial: R5CX}}, threads: [1, 4], optional: true}}
          board: {{preset: {FOREIGN}, target: container, optional: true}}
        compare: {{baseline: phone, candidate: board}}
        """)
    outcome = project.matrix("--offline")
    assert [cell["status"] for cell in outcome.cells.values()] == ["skipped"] * 3
    assert "which target 'container' cannot run" in outcome.cell("board")["reason"]
    assert (outcome.status, outcome.steps, outcome.comparisons) == (3, [], [])
    assert not (project.home / "engine").exists()


def test_the_committed_json_schema_is_current_and_agrees_with_the_reader(project):
    schema = project.json("schema")
    assert schema == json.loads((REPO / "manifests/manifest.schema.json").read_text())
    for path in (REPO / "manifests/sme2.yaml", REPO / "starter/manifest.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError, match="bakend"):
        jsonschema.validate(
            yaml.load(MANIFEST.replace("{backend", "{backend: portable, bakend"), yaml.BaseLoader), schema
        )
