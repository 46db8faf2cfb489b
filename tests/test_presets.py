"""Presets in CMake's format, and what they mean on a release's prebuilt libraries."""

import json

import pytest

from orchestrator.errors import InputError
from orchestrator.workflows.selection import select
from tests.support import MANIFEST

SME = ("XNNPACK_ENABLE_ARM_SME", "XNNPACK_ENABLE_ARM_SME2")


def build_of(project, presets, experiment="preset: mine"):
    project.write(
        "p.json", presets if isinstance(presets, str | bytes) else json.dumps({"configurePresets": presets}, indent=1)
    )
    path = project.manifest(MANIFEST.replace("preset: linux-arm64,", f"{experiment},") + "presets: p.json\n")
    return next(iter(select(path).setups.values())).build


def test_the_shipped_arm_presets_differ_in_sme_alone(project):
    on, off = (setup.build for setup in select(project.manifest()).setups.values())
    assert (on.features_off, off.features_off) == ((), SME)
    assert (on.machine, on.libraries) == (off.machine, off.libraries)


def test_the_first_parent_wins_and_a_presets_own_variables_win_over_both(project):
    parents = {"name": "mine", "inherits": ["linux-arm64-sme2-off", "linux-arm64"]}
    assert build_of(project, [parents]).features_off == SME
    own = {"cacheVariables": {SME[0]: {"type": "BOOL", "value": True}, "EXECUTORCH_BUILD_XNNPACK": None}}
    build = build_of(project, [parents | own])
    assert build.features_off == SME[1:]
    assert "executorch_backend_xnnpack" not in build.libraries


def test_an_experiments_variables_go_over_its_presets(project):
    assert build_of(project, [], f"preset: linux-arm64, cmake: {{{SME[1]}: off}}").features_off == SME[1:]


def test_a_preset_file_may_have_tabs_a_byte_order_mark_and_escapes(project):
    presets = {"configurePresets": [{"name": "mine", "inherits": "linux-arm64", "description": "\U0001f680"}]}
    assert build_of(project, json.dumps(presets, indent="\t").encode("utf-8-sig")).sme2


@pytest.mark.parametrize(
    ("presets", "message"),
    [
        ([{"name": "mine", "inherits": "b"}, {"name": "b", "inherits": "mine"}], r"p.json:4: .* mine -> b -> mine"),
        ([{"name": "mine", "inherits": "nope"}], r"p.json:4: 'mine' inherits unknown 'nope'"),
        ([{"name": "mine"}, {"name": "mine"}], r"p.json:7: duplicate preset"),
        ([{"inherits": "x"}], r"p.json:3: .* has no 'name'"),
        ('{\n"configurePresets": [,]}', r"p.json:2: not valid JSON"),
        ([{"name": "mine", "cacheVariables": {"CMAKE_BUILD_TYPE": "Debug"}}], r"m.yaml:7: .* CMAKE_BUILD_TYPE=Debug"),
        ([{"name": "mine", "toolchainFile": "t.cmake"}], r"m.yaml:7: .* cannot honour CMAKE_TOOLCHAIN_FILE"),
        ([{"name": "mine", "cacheVariables": {SME[1]: "$env{X}"}}], r"m.yaml:7: .* cannot honour"),
    ],
)
def test_a_bad_preset_is_refused_where_it_is_written(project, presets, message):
    with pytest.raises(InputError, match=message):
        build_of(project, presets)
