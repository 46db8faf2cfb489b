"""Past its stated limits a file is refused by name."""

import pytest

from orchestrator import workflows
from orchestrator.errors import InputError
from tests.support import MANIFEST

DOUBLINGS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
MERGES = "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12))
MODELS = "".join(f"  m{n}: net.py:build\n" for n in range(400))
THREADS = f"threads: {list(range(1, 129))}, target: qemu"
PAST = {
    "larger than 4 MiB": MANIFEST + "#" * (4 << 20),
    "nested more than 32 deep": MANIFEST + "pins: " + "[" * 33,
    "nest.* de(ep|pth)": MANIFEST + "pins: " + "[" * 1_000_000,  # A newer libyaml refuses this by itself.
    "too many values, once aliases are expanded": DOUBLINGS,
    "too many values": "a: [" + "x," * 2_000_000 + "]",
    "cannot merge this": MERGES,
    "more than 100,000 cells": MANIFEST.replace("  net: net.py:build\n", MODELS).replace("target: qemu", THREADS),
}


@pytest.mark.parametrize("said", PAST)
def test_a_manifest_past_a_limit_is_refused(project, said):
    with pytest.raises(InputError, match=rf"m\.yaml.*{said}"):
        workflows.plan(project.manifest(PAST[said]))
