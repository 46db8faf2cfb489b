"""MLIA's `mlia-output.json`, in each version of its schema."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.errors import Failure
from orchestrator.results import Advice, Finding, Metric

# Up to 1.1.0 a breakdown or a check names its own place. Later ones point at an entity.
_PLACES_BY_ENTITY = {"1.0": False, "1.1": False, "1.2": True, "1.3": True}
_KINDS = {"measured": "measured", "simulated": "emulated"}


def read(data: bytes) -> list[Advice]:
    """One for each of its results. What does not say that it was measured or simulated counts as estimated."""
    try:
        document = json.loads(data)
        version = str(document["schema_version"])
        if (by_entity := _PLACES_BY_ENTITY.get(version.rpartition(".")[0])) is None:
            message = f"MLIA wrote schema {version[:20]}, and this version reads {', '.join(_PLACES_BY_ENTITY)}"
            raise Failure(message, "Upgrade orchestrator.")
        return [_advice(result, by_entity) for result in document["results"]]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Failure(f"MLIA's report cannot be read: {type(error).__name__}: {error}", "See its log.") from error


def _advice(result: dict[str, Any], by_entity: bool) -> Advice:
    names = {entity["id"]: entity["name"] for entity in result.get("entities") or ()}

    def place(item: dict[str, Any]) -> str | None:
        found = names.get(item.get("entity_id")) if by_entity else None
        return found or item.get("name") or (item.get("details") or {}).get("operator_name")

    metrics = [
        *_metrics(result, None),
        *(metric for part in result.get("breakdowns") or () for metric in _metrics(part, place(part))),
    ]
    findings = [
        *(Finding(severity="error", message=_text(item)) for item in result.get("errors") or ()),
        *(Finding(severity="warning", message=_text(item)) for item in result.get("warnings") or ()),
        *(
            Finding(
                severity="warning",
                message=_text(f"{place(item) or item['id']}: {item['status']}. {_text(item.get('details') or '')}"),
            )
            for item in result.get("checks") or ()
            if item["status"] != "pass"
        ),
        *(Finding(severity=str(item["severity"]).lower(), message=_text(item)) for item in result.get("advice") or ()),
    ]
    return Advice(
        topic=str(result["kind"]),
        status=str(result["status"]),
        kind=_KINDS.get(result.get("mode") or "", "estimated"),  # type: ignore[arg-type]
        producer=str(result["producer"]),
        metrics=tuple(metrics),
        findings=tuple(findings),
    )


def _metrics(holder: dict[str, Any], of: str | None) -> Iterator[Metric]:
    for metric in holder.get("metrics") or ():
        value = metric.get("value")  # One that is unavailable has none, and is never taken for 0.
        yield Metric(
            name=str(metric["name"]),
            value=value if isinstance(value, int | float) else None,
            unit=str(metric["unit"]),
            of=of,
        )


def _text(item: Any) -> str:
    if isinstance(item, dict):
        item = item.get("message") or "; ".join(f"{key}: {value}" for key, value in item.items())
    return " ".join(str(item).split())


def require(advice: Sequence[Advice], statuses: Sequence[str]) -> None:
    """Raises Failure unless there are results, each with one of `statuses`."""
    for result in advice:
        if result.status not in statuses:
            why = " ".join(found.message for found in result.findings if found.severity in ("error", "warning"))[:500]
            raise Failure(f"MLIA's {result.topic} result is '{result.status}'. {why}".strip(), "See its log.")
    if not advice:
        raise Failure("MLIA's report holds no result", "See its log.")
