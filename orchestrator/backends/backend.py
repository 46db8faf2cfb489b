"""What a backend is asked on the host. Its half in the container is a `Lowering` of guest/backends/."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator import places
from orchestrator.errors import InputError

QUANTIZED = ("int8", "int8-dynamic", "int4")
PRECISIONS = ("fp32", "fp16", *QUANTIZED)  # From the finest to the coarsest.

Options = Mapping[str, Any]
"""The keys that an export sets, with every precision that it uses as `precisions`, and `npu` with its defaults."""


class Backend:
    """Override what differs. The caller adds the manifest's line to an InputError."""

    name: str
    precisions: tuple[str, ...] = ("fp32",)
    """The first is the default."""
    keys: tuple[str, ...] = ()
    """Keys of an export that only this backend takes."""
    folder_keys: tuple[str, ...] = ()
    """Those of `keys` that name a folder. The request has its path from the model's root."""
    lacks: tuple[str, ...] = ()
    """Keys of an export or a model that it cannot honour."""
    not_in_a_list: str | None = None
    """If it cannot be one of an export's several backends: what to do instead."""
    runs_on_firmware = False
    takes_llm_config = False
    """ExecuTorch's `export_llm` can lower to it."""

    delegate: str | None = None
    """The name under which it registers with the runtime. None if it delegates nothing."""
    cmake_option: str | None = None
    """What builds it into a runner."""

    packages: tuple[str, ...] = ()
    """Python requirements of its export, beside the usual ones."""
    tools: tuple[tuple[str, str], ...] = ()
    """Python packages whose version the revision or the manifest chooses: each one's key in `pins`, and its wheel."""
    tool_dependencies: tuple[tuple[str, str], ...] = ()
    """Wheels and their versions, in the place of those that `tools` ask for."""
    tool_imports: tuple[str, ...] = ()
    """Modules whose import the image's build proves. ExecuTorch's own are proved only where the image has it."""
    layer: str | None = None
    """A file of images/ that goes on top of the export image."""
    layer_tools: tuple[tuple[str, str], ...] = ()
    """As `tools`, but installed in `layer`."""
    # XNNPACK's patterns are three quarters of a small export, imports aside.
    preload: tuple[str, ...] = (
        "executorch.backends.xnnpack.partition.graphs.bilinear_2d:get_graphs_dict",
        "executorch.backends.xnnpack.partition.graphs.sdpa:get_graphs",
    )
    """MODULE or MODULE:FUNCTION, for a warm container to load once. Only exports that agree in it share a container."""

    @property
    def guest(self) -> str:
        return f"backends/{self.name.replace('-', '_')}.py"

    def validate(self, options: Options) -> None:
        """Raises InputError for an export that it cannot honour, beyond what `precisions` and `lacks` say."""

    def check_folder(self, typed: str, path: Path) -> None:
        """Raises InputError if the folder of one of `folder_keys` is not what it needs."""

    def check_host(self, architecture: str) -> None:
        """Raises InputError if it cannot export on Linux for `amd64` or `arm64`."""

    def request(self, options: Options) -> dict[str, Any]:
        """Its own part of the request, which its `Lowering` reads."""
        return {}

    def environment(self, request: Mapping[str, Any], model_root: str) -> dict[str, str]:
        """Variables for its export. `model_root` is a path in the container."""
        return {}

    def check_guest(self) -> None:
        if not places.guest(self.guest).is_file():
            raise InputError(
                f"backend '{self.name}' has no guest module, so it cannot export",
                f"Add {places.guest(self.guest)}, whose LOWERING makes its partitioner.",
            )

    def _require_amd64(self, architecture: str, reason: str) -> None:
        if architecture != "amd64":
            raise InputError(
                f"backend '{self.name}' cannot be exported on this host: {reason} for Linux on {architecture}",
                "Export on an x86-64 host.",
            )
