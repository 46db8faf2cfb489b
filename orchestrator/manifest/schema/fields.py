"""The kinds of value that a key takes, and what all sections share."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    model_validator,
)

from orchestrator.manifest import npus, values

T = TypeVar("T")


def _add_descriptions(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """Puts the docstring under each field into the JSON Schema. pydantic would read the source at every start."""
    for owner in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in itertools.pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))) if name in model.model_fields:
                    schema["properties"][model.model_fields[name].alias or name]["description"] = inspect.cleandoc(text)


def revision_name(typed: str) -> str:
    """`1.5.1` and `v1.5.1` are one revision, shown as `v1.5.1`. Anything else stays as typed."""
    release = re.fullmatch(r"[vV]?(\d+\.\d+\.\d+)", typed.strip(), re.ASCII)
    return f"v{release[1]}" if release else typed.strip()


class Also:
    """Tells editors of the shorter spelling that a BeforeValidator accepts: by default, one bare item."""

    def __init__(self, schema: dict[str, Any] | None = None) -> None:
        self.schema = schema

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        full = handler(core)
        return {"anyOf": [full, self.schema or full["items"]]}


Stage = Literal["export", "runner", "run", "report"]


@dataclass(frozen=True)
class Affects:
    """What a key of an export or an experiment changes. Every such key declares it.

    Experiments that differ in a `runner` key get different runner folders. A comparison lists every key in which its
    sides differ, under `shown_as` or its own name, but for those that affect only the `report`. One that is not
    `compared` is listed there by what it resolves to, or leaves the cost of one inference as it is.
    """

    stage: Stage
    compared: bool = True
    shown_as: str | None = None


def effects(section: BaseModel) -> dict[str, Affects]:
    """By the names of its fields."""
    return _effects(type(section))


def affecting(section: BaseModel, stage: Stage) -> set[str]:
    return {name for name, effect in effects(section).items() if effect.stage == stage}


@functools.cache
def _effects(section: type[BaseModel]) -> dict[str, Affects]:
    found = {}
    for name, field in section.model_fields.items():
        declared = [item for item in field.metadata if isinstance(item, Affects)]
        if not declared:
            raise TypeError(f"{section.__name__}.{name} does not say what it changes: add Affects(...) to its type")
        found[name] = declared[0]
    return found


def short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


LISTED = BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)
ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
TEXT = Also({"type": "string"})

Name = Annotated[str, AfterValidator(values.usable_name)]
PathText = Annotated[str, AfterValidator(values.path)]
# An editor's YAML takes `1.10` and `ON` for a number and a boolean. Our reader keeps them as typed.
Scalar = Annotated[str, Also({"type": ["number", "boolean"]})]
Revision = Annotated[Scalar, AfterValidator(revision_name)]
Several = Annotated[list[T], Field(min_length=1), AfterValidator(values.no_repeats), LISTED, Also()]
VersionText = Annotated[Scalar, AfterValidator(values.version)]
NpuName = Annotated[str, AfterValidator(npus.name)]
Seconds = Annotated[float, Field(gt=0, le=1_000_000)]
Size = Annotated[int, BeforeValidator(values.size), TEXT]
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]


class Section(BaseModel):
    # A section's validator is built when it is first used, and most are used only inside another.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, json_schema_extra=_add_descriptions)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, data: Any) -> Any:
        """A key whose entries are all commented out is left with no value."""
        if not isinstance(data, dict):
            return data
        optional = {field.alias or name for name, field in cls.model_fields.items() if not field.is_required()}
        return {key: value for key, value in data.items() if value is not None or key not in optional}
