"""The user's own data: from a function that yields samples, or from files of one sample each."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from orchestrator.guest import protocol, tensors, user_code
else:
    import protocol
    import tensors
    import user_code

_FORMS = "A sample is a tensor, a tuple of inputs, or {'inputs': ..., 'label': ...}."


@dataclass(frozen=True)
class Sample:
    """`origin` says where it came from, in words that fit a message."""

    origin: str
    inputs: tensors.Inputs
    label: Any = None


def read(what: str, data: Mapping[str, Any], example: tensors.Inputs, limit: int | None = None) -> list[Sample]:
    """`data` has `files`, or a function's `file` and `name`. No more is loaded than `limit` asks for."""
    samples = [_sample(*each, example) for each in itertools.islice(_items(what, data), limit)]
    if not samples:
        raise protocol.Failure(f"the {what} set is empty: {data['name']}() gave no sample", _FORMS)
    return samples


def _items(what: str, data: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    if "files" in data:
        yield from ((name, _load(name)) for name in data["files"])
        return
    given = user_code.function(data["file"], data["name"])()
    if isinstance(given, torch.Tensor | np.ndarray | Mapping | str) or not (
        isinstance(given, Iterable) or hasattr(given, "__getitem__")
    ):
        raise protocol.Failure(
            f"{data['name']}() returned a {type(given).__name__}, not a list or iterator of samples", _FORMS
        )
    yield from ((f"{what} sample {index}", each) for index, each in enumerate(given))


def _load(name: str) -> Any:
    """Never as a pickle that could run code."""
    path = user_code.ROOT / name
    try:
        if path.suffix.lower() in (".pt", ".pth"):
            return torch.load(path, map_location="cpu", weights_only=True)
        if isinstance(loaded := np.load(path, allow_pickle=False), np.ndarray):
            return loaded
        return {"inputs": [loaded[key] for key in loaded.files if key != "label"], "label": loaded.get("label")}
    except Exception as error:
        raise protocol.Failure(
            f"{name} cannot be read: {user_code.describe(error)}", "Save tensors with np.save, np.savez or torch.save."
        ) from error


def _sample(origin: str, item: Any, example: tensors.Inputs) -> Sample:
    label = None
    if isinstance(item, Mapping) and "inputs" in item:
        item, label = item["inputs"], item.get("label")
    inputs = tuple(map(_tensor, item if isinstance(item, tuple | list) else [item]))
    if not any(getattr(each, "dtype", None) == torch.float64 for each in tensors.leaves(example)):
        inputs = tensors.cast(inputs, torch.float64, torch.float32)  # It is what NumPy saves unless told.
    # A label that is a view would be saved with all that it is a view of.
    (label,) = tensors.copied((_tensor(label),))
    return Sample(origin, tensors.mapped(tensors.in_runtime_layout, inputs), label)


def _tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if (value := np.asarray(value)).dtype.kind == "U":
        return value.tolist()
    return torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
