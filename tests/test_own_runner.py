"""Own code, selective build and the backends' presets in a build from source, on the stand-in upstream."""

import runpy
from pathlib import Path

import pytest

from tests.support import NATIVE, REPO

PINS = "pins: {compiler: gcc-12}"  # It needs no further image.


@pytest.fixture
def project(source_project, upstream):
    made = source_project("own runner")
    toy = runpy.run_path(REPO / "tests/upstream/executorch/exir/_serialize/toy.py")["pte"]
    made.write("m.pte", toy("format-two;3", operators=["aten::add.out", "mine::scale.out"]))
    made.head = f"source: {upstream.url}\nrevisions: main\n{PINS}\nmodels: {{m: m.pte}}\nexperiments:\n"
    return made


def test_a_selective_build_keeps_the_operators_of_its_programs_and_the_users_kernel(project):
    project.write("kernels/name.h", '#define NAME "mine::scale.out"\n')
    project.write("kernels/my scale.cpp", '#include "name.h"\nconst char* volatile registered = NAME;\n')
    experiment = f"preset: {NATIVE}, target: container, runs: 1, selective: true, sources: kernels/my scale.cpp"
    project.write("m.yaml", f"{project.head}  small: {{{experiment}}}\n")
    runner = project.matrix().passed("small")["runner"]
    program = Path(runner["path"]).read_bytes()
    assert b"aten::add.out" in program and b"mine::scale.out" in program and b"aten::mul.out" not in program
    assert 35_000 < runner["saved_size"] < 45_000  # Each of the stand-in's kernels is 20,000 bytes, and two go.


@pytest.mark.long
def test_the_vgf_preset_brings_the_shader_compiler_and_the_vgf_library(project):
    """The stand-in's build stops if either is missing."""
    project.write("app.cpp", 'const char* volatile mark = "my own program";\nint main() {}\n')
    project.write("m.yaml", f"{project.head}  vgf: {{preset: linux-vgf, target: none, program: app.cpp}}\n")
    (runner,) = project.json("build", "m.yaml")["runners"]
    assert b"my own program" in Path(runner["path"]).read_bytes()
