"""Whether a commit is likely to matter, by what steps were seen to read. It guides the search and gives no verdict."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from orchestrator.graph.commits import FOLDER, LISTING


class Concerns:
    """`reads` holds fingerprints by path within the repository. `whole` are paths where any change counts."""

    def __init__(self, reads: Iterable[tuple[str, str]], whole: Iterable[str] = ()) -> None:
        self._whole, self._listed = set(whole), set()
        for path, state in reads:
            if state.startswith(LISTING):
                self._listed.add(path)
            elif state != FOLDER:
                self._whole.add(path)

    def among(self, changes: Mapping[str, bool]) -> list[str]:
        """Of a commit's paths, each with whether only its content changed, those that matter."""
        return [path for path, is_edit in changes.items() if self._has(PurePosixPath(path), is_edit)]

    def _has(self, path: PurePosixPath, is_edit: bool) -> bool:
        is_listed = not is_edit and str(path.parent) in self._listed
        return is_listed or any(str(each) in self._whole for each in (path, *path.parents))
