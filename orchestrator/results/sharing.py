"""What `verify`, `images` and `bundle` return. The fields of these classes are the keys of the commands' JSON."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Difference:
    """`file` is a step's output, or a path in an image's layer. `where` names the section or field."""

    file: str
    where: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Verified:
    """`unrepeatable` says, of each file that is known not to repeat, what was done in the place of comparing bytes."""

    kind: str
    key: str
    label: str
    reproducible: bool
    differences: tuple[Difference, ...]
    unrepeatable: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Verification:
    """Both versions of what differs are under `directory`."""

    steps: tuple[Verified, ...]
    directory: str

    @property
    def exit_status(self) -> int:
        return 0 if all(step.reproducible for step in self.steps) else 1


@dataclass(frozen=True, kw_only=True)
class Image:
    """`reference` ends in its digest in the registry. An image whose licence keeps it back has none, and no `id`."""

    tag: str
    id: str | None
    reference: str | None


@dataclass(frozen=True, kw_only=True)
class Bundle:
    """`files` are its plain files. Once it is loaded, they and its `manifest`, if any, are paths on this machine.

    `left_out` are the hidden files and keys that the project uses, and that the bundle does not hold.
    """

    path: str
    size: int
    manifest: str | None
    files: tuple[str, ...]
    left_out: tuple[str, ...]
    steps: int
    commits: tuple[str, ...]
