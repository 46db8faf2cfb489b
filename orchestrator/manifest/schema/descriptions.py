"""Puts the docstring under each field into the JSON Schema. pydantic would read them at every start of the program."""

from __future__ import annotations

import ast
import inspect
import itertools
from typing import Any

from pydantic import BaseModel


def add(schema: dict[str, Any], model: type[BaseModel]) -> None:
    for owner in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in itertools.pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))) if name in model.model_fields:
                    schema["properties"][model.model_fields[name].alias or name]["description"] = inspect.cleandoc(text)
