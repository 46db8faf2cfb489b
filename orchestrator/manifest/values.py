"""Checks on single values of a manifest. Each returns its value in one spelling, or refuses it."""

from __future__ import annotations

import re
import shlex
from typing import Any, TypeVar

from packaging.version import InvalidVersion, Version

from orchestrator.manifest.document import Refusal

T = TypeVar("T")


def usable_name(name: str) -> str:
    if not name.strip(". ") or "/" in name or not name.isprintable() or len(name.encode()) > 100:
        raise Refusal(
            f"{name!r} cannot be a name",
            "Names become folders and cell ids: use up to 100 printable characters and no '/'.",
        )
    return name


def no_repeats(items: list[T]) -> list[T]:
    seen: set[str] = set()
    for item in items:
        if repr(item) in seen:
            raise Refusal(f"{item!r} is listed twice", "Remove one of them.")
        seen.add(repr(item))
    return items


def path(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise Refusal(f"{text!r} is not a path", "Write a path, relative to the manifest.")
    return text.strip()


def version(typed: str) -> str:
    """In one spelling, so that `2.13` and `2.13.0+cpu` are the same pin."""
    try:
        version = Version(typed)
    except InvalidVersion:
        raise Refusal(f"'{typed}' is not a version", "Write one such as 2.13.0.") from None
    if version.local not in (None, "cpu"):
        raise Refusal(f"only CPU builds are used, not '+{version.local}'", f"Write {version.public}.")
    return version.public.replace(version.base_version, f"{version.major}.{version.minor}.{version.micro}", 1)


def ndk(typed: str) -> str:
    if not re.fullmatch(r"r\d+[a-z]?(-beta\d)?", typed.strip().lower(), re.ASCII):
        raise Refusal(f"'{typed}' is not an NDK release", "Write one such as r28c.")
    return typed.strip().lower()


def mask(typed: str) -> str:
    """In one spelling: a hexadecimal mask."""
    text = typed.replace(" ", "").lower()
    mask = 0
    if re.fullmatch(r"0x[0-9a-f]{1,256}", text):
        mask = int(text, 16)
    elif re.fullmatch(r"\d{1,3}(-\d{1,3})?(,\d{1,3}(-\d{1,3})?)*", text, re.ASCII):
        spans = [[*map(int, span.split("-"))] for span in text.split(",")]
        mask = sum({1 << cpu for span in spans for cpu in range(span[0], span[-1] + 1)})
    if not mask:
        raise Refusal(f"'{typed}' names no CPU", "Write a mask such as 0xf0, or numbers such as 4-7.")
    return hex(mask)


def flag(text: str) -> str:
    if not text.isprintable():
        raise Refusal(f"{text!r} cannot be a flag", "Write it on one line.")
    if re.match(r"--?(model_path|output_file|num_executions|cpu_threads|max_new_tokens|etdump_path)\b", text):
        raise Refusal(f"{text} is set by the experiment's own keys", "Remove it.")
    return text


def variable(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+/-]*", name, re.ASCII):
        raise Refusal(f"{name!r} cannot be a CMake variable", "Write its name alone, with no -D and no type.")
    return name


def board(typed: str) -> str:
    if not re.fullmatch(r"\w[\w@./-]*", typed.strip(), re.ASCII):
        raise Refusal(f"{typed!r} cannot be a Zephyr board", "Write one such as mps3/corstone300/fvp.")
    return typed.strip()


def symbol(typed: str) -> str:
    if not re.fullmatch(r"\w+", typed.strip(), re.ASCII):
        raise Refusal(f"{typed!r} cannot be a Kconfig symbol", "Write its name alone, as in CONFIG_MAIN_STACK_SIZE.")
    return "CONFIG_" + typed.strip().removeprefix("CONFIG_")


def setting(typed: str) -> str:
    """As a .conf file has it: a switch, a number, or quoted text."""
    if not typed.isprintable():
        raise Refusal(f"{typed!r} cannot be a Kconfig value", "Write it on one line.")
    switches = dict.fromkeys(("y", "yes", "true", "on"), "y") | dict.fromkeys(("n", "no", "false", "off"), "n")
    if typed.lower() in switches or re.fullmatch(r'-?\d+|0[xX][0-9a-fA-F]+|"[^"\\]*"', typed, re.ASCII):
        return switches.get(typed.lower(), typed)
    return '"' + re.sub(r'["\\]', r"\\\g<0>", typed) + '"'


def words(typed: Any) -> Any:
    """A command on one line is split as a shell would split it, and no shell ever sees it."""
    try:
        return shlex.split(typed) if isinstance(typed, str) else typed
    except ValueError:
        raise Refusal(f"the quotes in {typed!r} do not match", "Close them, or write a list.") from None


def identifier(typed: str) -> str:
    if not (typed.isidentifier() and typed.isascii()):
        raise Refusal(f"{typed!r} cannot be its name", "Use letters, digits and '_', as in Python.")
    return typed


def method(typed: str) -> str:
    if typed == "forward":
        raise Refusal("`forward` is always exported, with the inputs that `source` returns", "Remove it.")
    return identifier(typed)


def size(typed: Any) -> int:
    """In bytes. kB, MB and GB are powers of 1,000. KiB and a bare K, as in Docker and linker scripts, are of 1,024."""
    text = " ".join(str(typed).lower().split())
    found = re.fullmatch(r"(\d{1,20}(?:[,_]\d{3}){0,6}(?:\.\d{1,20})?) ?(?:([kmg])(i?b?)|b|bytes)?", text, re.ASCII)
    if not found:
        raise Refusal(f"'{typed}' is not a size", "Write one such as 512 KiB, 1.5 MB or 8G.")
    number, prefix, ending = found.groups(" ")
    base = 1000 if ending == "b" else 1024
    return round(float(re.sub("[,_]", "", number)) * int(base ** " kmg".index(prefix)))
