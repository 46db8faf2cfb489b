"""SME2 is told from SME by the instructions that ran."""

import shutil

import pytest

from tests.support import REPO


def test_every_runner_with_sme2_on_runs_some_of_it_beside_plain_sme(sme2):
    for cell in sme2.first.ran.values():
        if cell["experiment"] == "sme2-on":
            assert 0 < cell["sme2_instructions"] < cell["sme_instructions"]
        else:
            assert cell["sme2_instructions"] == 0


@pytest.mark.long
def test_kleidiais_kernels_for_the_first_sme_are_no_evidence_of_sme2(new_project):
    project = new_project("first SME")
    shutil.copytree(REPO / "manifests/models", project.folder / "models")
    project.write(
        "m.yaml",
        """\
        revisions: v1.5.1
        models: {cnn: 'models/cnn.py:build'}
        exports: {fp32: {backend: xnnpack}}
        experiments:
          second: {preset: linux-arm64, target: qemu}
          first: {preset: linux-arm64, target: qemu, cmake: {XNNPACK_ENABLE_ARM_SME2: off}}
          neon: {preset: linux-arm64-sme2-off, target: qemu}
        compare: [{baseline: neon, candidate: first}, {baseline: first, candidate: second}]
        """,
    )
    outcome = project.matrix()
    first, second = outcome.passed("first"), outcome.passed("second")
    assert first["sme_instructions"] > 0 == first["sme2_instructions"] < second["sme2_instructions"]
    notes = {comparison["candidate"]: " ".join(comparison["notes"]) for comparison in outcome.comparisons}
    assert "no evidence that an SME2 kernel ran" in notes[first["id"]]
    assert "no evidence" not in notes[second["id"]]
