"""Presets in CMake's format: inheritance, macros, whose wins, and which need a build from source."""

import json

import pytest

from orchestrator.errors import InputError
from orchestrator.plan.selection import select
from orchestrator.steps import sdk
from tests.support import MANIFEST

SME = {"XNNPACK_ENABLE_ARM_SME", "XNNPACK_ENABLE_ARM_SME2"}


def resolved(project, presets=(), experiment="preset: mine"):
    project.write(
        "p.json", presets if isinstance(presets, str | bytes) else json.dumps({"configurePresets": presets}, indent=1)
    )
    text = MANIFEST.replace("preset: linux-arm64, target: qemu", f"{experiment}, target: none")
    return next(
        iter(select(project.manifest(text.partition("compare")[0] + "presets: p.json\n")).setups.values())
    ).preset


@pytest.mark.parametrize(
    "name", ["linux-arm64", "android-arm64-v9a", "mac-arm64", "android-arm64-v9a-xnnlog", "mac-arm64-xnnlog"]
)
def test_the_shipped_on_and_off_presets_differ_in_sme_alone(project, name):
    stem, log, _ = name.partition("-xnnlog")
    on, off = (resolved(project, experiment=f"preset: {each}") for each in (name, f"{stem}-sme2-off{log}"))
    assert on.variables.items() ^ off.variables.items() == {(each, value) for each in SME for value in ("ON", "OFF")}
    assert str(on.platform("x86_64")) == {"l": "aarch64", "a": "android aarch64", "m": "darwin aarch64"}[name[0]]
    assert ("XNN_LOG_LEVEL=5" in on.variables.get("CMAKE_C_FLAGS", "")) == bool(log)


def test_the_first_parent_wins_and_a_presets_own_variables_win_over_both(project):
    parents = {"name": "mine", "inherits": ["linux-arm64-sme2-off", "linux-arm64"]}
    assert {resolved(project, [parents]).variables[each] for each in SME} == {"OFF"}
    own = {
        "cacheVariables": {"XNNPACK_ENABLE_ARM_SME": {"type": "BOOL", "value": True}, "EXECUTORCH_BUILD_XNNPACK": None}
    }
    variables = resolved(project, [parents | own]).variables
    assert variables["XNNPACK_ENABLE_ARM_SME"] == "TRUE" and "EXECUTORCH_BUILD_XNNPACK" not in variables


def test_the_users_preset_wins_over_ours_and_an_experiments_variables_over_both(project):
    mine = [{"name": "linux-small", "cacheVariables": {"A": "file", "B": "file"}}]
    assert resolved(project, mine, "preset: linux-small, cmake: {B: off}").variables == {"A": "file", "B": "off"}


def test_a_preset_file_may_have_tabs_a_byte_order_mark_and_escapes(project):
    presets = {"configurePresets": [{"name": "mine", "inherits": "linux-arm64", "description": "\U0001f680"}]}
    assert resolved(project, json.dumps(presets, indent="\t").encode("utf-8-sig")).variables.keys() > SME


def test_macros_expand_as_the_build_sees_things_and_only_once(project, monkeypatch):
    monkeypatch.setenv("ANDROID_NDK", "/home/me/ndk")
    monkeypatch.setenv("OUTER", "${sourceDir}")
    macros = "${sourceDirName} ${presetName} ${hostSystemName} ${dollar}{x} $env{ANDROID_NDK} $env{INNER} $5"
    parent = {"name": "parent", "hidden": True, "cacheVariables": {"X": macros}, "environment": {"INNER": "parent"}}
    mine = {"name": "mine", "inherits": "parent", "environment": {"INNER": "<$penv{OUTER}>"}}
    assert resolved(project, [parent, mine]).variables["X"] == "executorch mine Linux ${x} /opt/ndk <${sourceDir}> $5"


def test_a_condition_that_holds_only_on_a_mac_makes_it_a_mac_preset(project):
    condition = {"type": "not", "condition": {"type": "inList", "string": "${hostSystemName}", "list": ["Linux"]}}
    assert resolved(project, [{"name": "mine", "condition": condition}]).platform("x86_64").system == "darwin"


@pytest.mark.parametrize(
    ("change", "obstacle"),
    [
        ({}, None),
        ({"cacheVariables": {"EXECUTORCH_BUILD_XNNPACK": "OFF"}}, None),
        ({"cacheVariables": {"CMAKE_BUILD_TYPE": "Debug"}}, "CMAKE_BUILD_TYPE"),
        ({"cacheVariables": {"FOO": "1"}}, "FOO"),
        ({"toolchainFile": "t.cmake"}, "CMAKE_TOOLCHAIN_FILE"),
        ({"environment": {"CFLAGS": "-O1"}}, "the preset's environment"),
    ],
)
def test_no_setting_is_ignored_for_the_sake_of_prebuilt_libraries(project, change, obstacle):
    assert sdk.obstacle(resolved(project, [{"name": "mine", "inherits": "linux-arm64"} | change])) == obstacle


def setting(value):
    return [{"name": "mine", "cacheVariables": {"X": value}}]


@pytest.mark.parametrize(
    ("presets", "message"),
    [
        ([{"name": "mine", "inherits": "b"}, {"name": "b", "inherits": "mine"}], r"p.json:4: .* mine -> b -> mine"),
        ([{"name": "mine", "inherits": "nope"}], r"p.json:4: 'mine' inherits unknown 'nope'"),
        ([{"name": "mine"}, {"name": "mine"}], r"p.json:7: duplicate preset"),
        ([{"inherits": "x"}], r"p.json:3: .* has no 'name'"),
        ('{\n"configurePresets": [,]}', r"p.json:2: not valid JSON"),
        (setting("$env{NOT_SET_ANYWHERE}"), r"p.json:4: \$env\{NOT_SET_ANYWHERE\} is not set"),
        (setting("${sourcedir}"), r"p.json:4: unknown macro \$\{sourcedir\}"),
        (setting("${fileDir}/gone.cmake"), r"p.json:4: .*gone.cmake names no file"),
        (setting("${fileDir}"), r"p.json:4: .* names no file"),
        ([{"name": "mine", "environment": {"A": "$env{B}", "B": "$env{A}"}}], r"p.json:4: .* is defined by itself"),
        ([{"name": "mine", "condition": {"type": "equals"}}], r"p.json:4: .*`condition` is not in CMake's format"),
        ([{"name": "mine", "condition": False}], r"m.yaml:7: the `condition` of preset 'mine' does not hold"),
    ],
)
def test_a_bad_preset_is_refused_where_it_is_written(project, presets, message):
    with pytest.raises(InputError, match=message):
        resolved(project, presets)
