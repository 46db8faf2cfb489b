"""A manifest's `pins`."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from orchestrator.manifest import values
from orchestrator.manifest.document import Refusal
from orchestrator.manifest.schema.fields import Scalar, Section, VersionText
from orchestrator.urls import holds_secret


def _without_credentials(typed: str) -> str:
    if holds_secret(typed):
        raise Refusal(
            "an address in `pins` cannot hold credentials, since results show it",
            "Give them to git's credential helper.",
        )
    return typed


def _compiler(typed: str) -> str:
    name = typed.strip().lower()
    if not re.fullmatch(r"gcc-([89]|[1-9]\d)|clang-[1-9]\d", name, re.ASCII):
        raise Refusal(
            f"'{typed}' is not a compiler that can be chosen",
            "Write gcc-N from gcc-8 on, or clang-N from clang-10 on, with the major version alone.",
        )
    return name


class Pins(Section):
    torch: VersionText | None = None
    """The torch version, in place of the revision's own."""
    torchao: VersionText | None = None
    """The torchao version to export with."""
    cmake: VersionText | None = None
    """The CMake version, for builds from source."""
    compiler: Annotated[str, AfterValidator(_compiler)] | None = None
    """The compiler of a Linux runner, such as gcc-15 or clang-19. The default is gcc-14."""
    ndk: Annotated[str, AfterValidator(values.ndk)] | None = None
    """The Android NDK release, such as r28c."""
    xnnpack: Annotated[Scalar, AfterValidator(str.strip)] | None = None
    """A commit, tag or branch of XNNPACK, URL#REF for a fork, or ./folder."""
    kleidiai: Annotated[Scalar, AfterValidator(str.strip)] | None = None
    """A commit, tag or branch of KleidiAI, URL#REF for a fork, or ./folder."""
    vela: VersionText | None = None
    """The version of ethos-u-vela."""
    tosa_tools: VersionText | None = Field(default=None, alias="tosa-tools")
    """The version of tosa-tools."""
    model_converter: VersionText | None = Field(default=None, alias="model-converter")
    """The version of Arm's ML SDK model converter, for VGF."""
    zephyr: Annotated[Scalar, AfterValidator(str.strip), AfterValidator(_without_credentials)] | None = None
    """A tag, branch or commit of Zephyr, or URL#REF for a fork."""
    zephyr_sdk: VersionText | None = Field(default=None, alias="zephyr-sdk")
    """The version of the Zephyr SDK."""
