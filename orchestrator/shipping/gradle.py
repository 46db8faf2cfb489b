"""Finds ExecuTorch among the dependencies of a Gradle script, version catalogue or lock file, without running Gradle.

A script is a program. Its common forms are followed, and any other is reported as one that does not tell.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.errors import Location
from orchestrator.shipping.app_files import line_of, read_text, read_toml, table
from orchestrator.shipping.published import MAVEN_ARTIFACT, MAVEN_GROUP, Dependency

_ASK_GRADLE = (
    "Write one exact version. Or turn on Gradle's dependency locking, "
    "run `gradle :app:dependencies --write-locks`, and check against gradle.lockfile."
)
_ASK_THE_AAR = (
    "An AAR records no version. Check against the AAR itself, for its backends and operators. "
    "If the app's build does not use it, check against gradle.lockfile."
)

_ARTIFACT = rf"{MAVEN_ARTIFACT}[\w-]*"
_COORDINATES = re.compile(rf"{re.escape(MAVEN_GROUP)}:({_ARTIFACT})(?::(.*))?", re.DOTALL)
_STRING = r'"(?:\\.|\$\{[^}\n]{0,400}\}|[^"\\\n])*+"|' + r"'(?:\\.|[^'\\\n])*+'"
_TOKEN = re.compile(rf"(?s:\"\"\".*?(?:\"\"\"|\Z)|'''.*?(?:'''|\Z))|{_STRING}|//[^\n]*|/\*")
# To the end of its statement, which goes on in a line that starts with an operator.
_EXPRESSION = rf"(?:{_STRING}|\n\s*+(?=[.?+:])|[^\n;}}\"'])*+"
_ARGUMENT = rf"(?:{_STRING}|\([^()\n]*\)|\[[^\]\n]*\]|[^\n,;(){{}}\]\"'])*+"
_PROPERTY = re.compile(
    r"(?:[\w.]+\.)?(?:(?:property|findProperty|gradleProperty|(?:ext|extra)\.get)\(|(?:ext|extra|properties)\[)"
    r"\s*[\"']([\w.-]+)[\"']\s*[)\]]"
)
_CONVERSION = re.compile(r"\??\.(?:get|toString|asProvider)\(\)|\.orNull\b|!!|\sas\??\s+String\??")
_DEFAULT = re.compile(rf"(.*?)(?:\?:\s*({_STRING})|\.(?:orElse|getOrElse)\(\s*({_STRING})\s*\))", re.DOTALL)
_CONFIGURATION = r"(?:[iI]mplementation|[aA]pi|[cC]ompile|[cC]ompileOnly|[rR]untimeOnly|force)[\"']?\s*[(,]?\s*"
_APPLIED = re.compile(
    r"\bapply[\s(]+from\s*[:=]\s*(?P<in_root>rootProject\.)?(?:file\()?"
    r"[\"'](?P<from_root>\$\{?root[\w.]+\}?/)?(?P<name>[\w./-]{1,200})[\"']"
)
_HOLDS_PROPERTIES = ("rootProject", "project", "ext", "extra")
_MOST_STEPS = 200


def of_lock_file(path: Path) -> Iterator[Dependency]:
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if found := _COORDINATES.fullmatch(line.partition("=")[0].strip()):
            yield _dependency(found[1], found[2], Location(path, number))


def of_catalogue(path: Path) -> Iterator[Dependency]:
    yield from _Catalogue(path).dependencies.values()


def of_script(path: Path) -> Iterator[Dependency]:
    project = _Project(path)
    code = project.scripts[0]
    for string in re.finditer(_STRING, code):
        if "executorch" in string[0].lower() or string[0][1:-1] == MAVEN_GROUP:
            yield from _of_string(string, project, Location(path, code.count("\n", 0, string.start()) + 1))
    yield from _of_aliases(re.sub(_STRING, '""', code), project, path)


def _of_string(string: re.Match[str], project: _Project, at: Location) -> Iterator[Dependency]:
    code = string.string
    text = string[0][1:-1]
    before = code[max(0, string.start() - 400) : string.start()]
    after = code[string.end() : string.end() + 400]
    if re.search(r"\bexclude\b(?:[^\n{}]*|\s*\([^(){}]*)\Z", before):
        return
    if found := _COORDINATES.fullmatch(text):
        version = project.value(f"{string[0][0]}{found[2] or ''}{string[0][0]}")
        if added := re.match(rf"\s*\+({_ARGUMENT})", after):
            version = project.value(added[1]) if version == "" else None
        is_told = _is_declared(before, code) and not _is_overridden(after)
        yield _dependency(found[1], version if is_told else None, at)
    elif re.fullmatch(_ARTIFACT, text) and re.search(r"\bname\s*[:=]\s*\Z", before) and MAVEN_GROUP in before + after:
        named = re.match(rf"(?:\s*,\s*group\s*[:=]{_ARGUMENT})?\s*,\s*version\s*[:=]({_ARGUMENT})", after)
        yield _dependency(text, project.value(named[1]) if named and not _is_overridden(after) else None, at)
    elif text.endswith(".aar") or re.match(r"\s*,\s*ext\s*[:=]\s*[\"']aar", after):
        yield Dependency(ecosystem="maven", text=text, at=at, instead=_ASK_THE_AAR)
    elif re.search(rf"(^|:){_ARTIFACT}(:|$)", text) or (
        text == MAVEN_GROUP and re.search(r"\buse(Version|Target)", after)
    ):
        yield Dependency(ecosystem="maven", text=text, at=at, instead=_ASK_GRADLE)


def _is_declared(before: str, code: str) -> bool:
    """Whether the string that follows is given to a configuration, directly or through a variable that is."""
    if re.search(rf"{_CONFIGURATION}(?:(?:{_STRING})\s*,\s*)*\Z", before):
        return True
    variable = re.search(r"(\w+)(?:\s*:\s*String)?\s*=\s*\Z", before)
    return bool(variable and re.search(rf"{_CONFIGURATION}{variable[1]}\b", code))


def _is_overridden(after: str) -> bool:
    """By a block that follows the dependency, such as `{ version { strictly(...) } }`."""
    return bool(re.match(r"[^\n{}]*\{[^}]*\bversion\s*\{", after))


def _of_aliases(code: str, project: _Project, path: Path) -> Iterator[Dependency]:
    for use in re.finditer(r"\blibs\.(?!versions\.|plugins\.)(\w+(?:\.(?!get\b)\w+)*)", code):
        at = Location(path, code.count("\n", 0, use.start()) + 1)
        named = project.catalogue.named(use[1]) if project.catalogue else None
        if named is None and "executorch" in use[1].lower():
            remedy = "Check against the version catalogue that defines it."
            yield Dependency(ecosystem="maven", text=use[0], at=at, instead=remedy)
        elif named and _is_overridden(code[use.end() : use.end() + 400]):
            yield Dependency(ecosystem="maven", text=use[0], at=at, instead=_ASK_GRADLE)
        else:
            yield from named or ()


def _dependency(artifact: str, version: str | None, at: Location) -> Dependency:
    """`version` is as Gradle takes it: perhaps a range, or followed by a classifier or an extension."""
    text = ":".join(filter(None, [MAVEN_GROUP, artifact, version]))
    version = re.split(r"[:@]", version or "")[0].removesuffix("!!").strip()
    prefix = re.fullmatch(r"((?:\d+\.)+)\+", version)
    return Dependency(
        ecosystem="maven",
        text=text,
        at=at,
        instead=_ASK_GRADLE,
        version=version if re.fullmatch(r"\d[\w.-]*", version) else None,
        within=f"=={prefix[1]}*" if prefix else None,
        artifact=artifact,
    )


def _code(script: Path) -> str:
    """Without comments, and without strings of several lines, which hold no dependency. Every line keeps its number."""
    text = read_text(script)
    comments_nest = script.suffix == ".kts"
    pieces = []
    position = 0
    while token := _TOKEN.search(text, position):
        end = _end_of_comment(text, token.end(), comments_nest) if token[0] == "/*" else token.end()
        is_kept = not token[0].startswith(("/", '"""', "'''"))
        pieces.append(text[position : token.start()])
        pieces.append(token[0] if is_kept else " " + "\n" * text.count("\n", token.start(), end))
        position = end
    return "".join(pieces) + text[position:]


def _end_of_comment(text: str, start: int, comments_nest: bool) -> int:
    depth = 1
    for mark in re.compile(r"\*/|/\*" if comments_nest else r"\*/").finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(text)


def _accessor(alias: str) -> str:
    return re.sub(r"[-_]", ".", alias)


class _Catalogue:
    """Its entries are known by their accessors, in which `-` and `_` are dots."""

    def __init__(self, path: Path) -> None:
        document = read_toml(path)
        self._versions = {_accessor(name): value for name, value in table(document, "versions").items()}
        self._bundles = {_accessor(name): value for name, value in table(document, "bundles").items()}
        self._aliases = set(map(_accessor, table(document, "libraries")))
        self.dependencies = {}
        for alias, library in table(document, "libraries").items():
            version = None
            if isinstance(library, dict):
                version = self._exact(library.get("version"))
                library = library.get("module") or f"{library.get('group')}:{library.get('name')}"
            if found := _COORDINATES.fullmatch(str(library)):
                at = line_of(path, rf"^\s*\"?{re.escape(alias)}\"?\s*[=.]", after=r"^\s*\[libraries")
                self.dependencies[_accessor(alias)] = _dependency(found[1], found[2] or version, at)

    def version(self, name: str) -> str | None:
        return self._exact(self._versions.get(_accessor(name)), follows=False)

    def named(self, accessor: str) -> list[Dependency] | None:
        """ExecuTorch's, of the libraries that it stands for. None if the catalogue has no such entry."""
        aliases = (
            self._bundles.get(accessor.removeprefix("bundles.")) if accessor.startswith("bundles.") else [accessor]
        )
        if (
            not isinstance(aliases, list)
            or not (known := {_accessor(str(alias)) for alias in aliases}) <= self._aliases
        ):
            return None
        return [dependency for alias, dependency in self.dependencies.items() if alias in known]

    def _exact(self, version: Any, follows: bool = True) -> str | None:
        if isinstance(version, dict):
            if "ref" in version and follows:
                return self.version(str(version["ref"]))
            version = version.get("strictly") or version.get("require")
        return version if isinstance(version, str) else None


class _Project:
    """A script, with what it sees in the folders from its own up to that of the build's settings."""

    def __init__(self, path: Path) -> None:
        folders = list(path.absolute().parents)
        has_settings = (any(folder.glob("settings.gradle*")) for folder in folders)
        self._folders = folders[: next((depth for depth, found in enumerate(has_settings) if found), 0) + 1]
        above = [folder / name for folder in self._folders[1:] for name in ("build.gradle", "build.gradle.kts")]
        self.scripts = [code for script in (path, *filter(Path.is_file, above)) for code in self._with_applied(script)]
        self._steps = 0

    def _with_applied(self, script: Path) -> Iterator[str]:
        """Its code, and then that of the scripts that it applies."""
        yield (code := _code(script))
        for applied in _APPLIED.finditer(code):
            folder = self._folders[-1] if applied["in_root"] or applied["from_root"] else script.parent
            if (folder / applied["name"]).is_file():
                yield _code(folder / applied["name"])

    @functools.cached_property
    def catalogue(self) -> _Catalogue | None:
        path = self._folders[-1] / "gradle/libs.versions.toml"
        return _Catalogue(path) if path.is_file() else None

    def value(self, expression: str) -> str | None:
        """None unless it has one value that can be told."""
        self._steps = 0
        return self._value(expression)

    def _value(self, expression: str) -> str | None:
        self._steps += 1
        if self._steps > _MOST_STEPS or len(expression) > 1000:  # Names may be defined by each other.
            return None
        expression = expression.strip()
        if re.fullmatch(_STRING, expression):
            return self._interpolated(expression[1:-1]) if expression[0] == '"' else expression[1:-1]
        expression = _CONVERSION.sub("", expression).strip()
        default = None
        if defaulted := _DEFAULT.fullmatch(expression):
            expression = defaulted[1].strip()
            default = defaulted[2] or defaulted[3]
        expression = re.sub(r"\s*\n\s*", "", expression)
        if expression.startswith("(") and expression.endswith(")"):
            expression = expression[1:-1].strip()
        if named := _PROPERTY.fullmatch(expression):
            return self._agreed(self._definitions(named[1], skips_locals=True) or [*filter(None, [default])])
        if default or not re.fullmatch(r"\w+(\.\w+)*", expression):
            return None
        if expression.startswith("libs.versions."):
            return self.catalogue.version(expression.removeprefix("libs.versions.")) if self.catalogue else None
        *owners, name = expression.split(".")
        return self._agreed(self._definitions(name)) if all(map(self._is_known, owners)) else None

    def _is_known(self, owner: str) -> bool:
        """An object of `buildSrc` is not, and its member has nothing to do with a variable of the same name."""
        return owner in _HOLDS_PROPERTIES or any(re.search(rf"\b{owner}\s*[={{]", code) for code in self.scripts)

    def _interpolated(self, text: str) -> str | None:
        pieces: list[str | None] = []
        for number, piece in enumerate(re.split(r"\$(\{[^}]*\}|\w+(?:\.[A-Za-z_]\w*)*)", text)):
            pieces.append(self._value(piece.strip("{}")) if number % 2 else piece)
        return None if None in pieces else "".join(filter(None, pieces))

    def _agreed(self, expressions: list[str]) -> str | None:
        values = set(map(self._value, expressions))
        return values.pop() if len(values) == 1 else None

    def _definitions(self, name: str, skips_locals: bool = False) -> list[str]:
        """Every expression that it is set to, in the nearest place that sets it."""
        escaped = re.escape(name)
        forms = (
            rf"(\b(?:va[lr]|def|String)\s+)?(?<![\w$-]){escaped}(?:\s*:\s*[\w<>?]+)?\s*=(?!=)\s*({_EXPRESSION})",
            rf"()\b{escaped}\s*(\+=)",
            rf"()\[[\"']{escaped}[\"']\]\s*=(?!=)\s*({_EXPRESSION})",
            rf"()\bset\(\s*[\"']{escaped}[\"']\s*,({_ARGUMENT})",
            rf"()\b{escaped}(?:\s*:\s*String)?\s+by\s+extra\(({_ARGUMENT})",
            rf"()[\[,]\s*[\"']?{escaped}[\"']?\s*:({_ARGUMENT})",
        )
        for depth, code in enumerate(self.scripts):
            found = [match for form in forms for match in re.findall(form, code)]
            if expressions := [value for local, value in found if not (local and (skips_locals or depth))]:
                return expressions
        for path in filter(Path.is_file, (folder / "gradle.properties" for folder in self._folders)):
            if values := re.findall(rf"(?m)^[ \t]*{escaped}[ \t]*[=: \t][ \t]*(.*?)[ \t]*$", read_text(path)):
                return [f"'{values[-1]}'"]
        return []
