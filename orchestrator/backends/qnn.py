"""Qualcomm's HTP, with the user's own copy of Qualcomm's SDK."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.backends.backend import Backend, Options
from orchestrator.errors import InputError

_LIBRARIES = "lib/x86_64-linux-clang"


class Qnn(Backend):
    name = "qnn"
    precisions = ("fp16", "int8")
    keys = ("soc", "qnn_sdk")
    folder_keys = ("qnn_sdk",)
    lacks = ("modules", "operators", "weights", "dynamic", "methods", "passes")
    not_in_a_list = "Give it its own export."
    delegate = "QnnBackend"
    cmake_option = "EXECUTORCH_BUILD_QNN"
    layer = "qnn"

    def validate(self, options: Options) -> None:
        if not (options.get("soc") and options.get("qnn_sdk")):
            raise InputError(
                "backend 'qnn' needs a chip and Qualcomm's SDK", "Add `soc: SM8750` and `qnn_sdk: FOLDER`."
            )

    def check_folder(self, typed: str, path: Path) -> None:
        if not os.path.isfile(path / _LIBRARIES / "libQnnHtp.so"):  # noqa: PTH113 - Path's raises on a long name.
            raise InputError(
                f"'{typed}' is not Qualcomm's SDK: it has no {_LIBRARIES}/libQnnHtp.so",
                "Name the folder qairt/VERSION of the unpacked SDK.",
            )

    def check_host(self, architecture: str) -> None:
        self._require_amd64(architecture, "Qualcomm has no SDK")

    def request(self, options: Options) -> dict[str, Any]:
        return {"soc": options["soc"]}

    def environment(self, request: Mapping[str, Any], model_root: str) -> dict[str, str]:
        sdk = f"{model_root}/{request['qnn_sdk']}"
        return {"QNN_SDK_ROOT": sdk, "LD_LIBRARY_PATH": f"{sdk}/{_LIBRARIES}"}
