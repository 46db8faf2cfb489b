"""The two tables in which vela gives its estimates for one graph."""

from __future__ import annotations

import csv
from dataclasses import dataclass


@dataclass(frozen=True)
class Layer:
    """`name` is the TOSA operator's. `sram` is the bytes in use while it runs."""

    name: str
    cycles: int
    sram: int


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """Sizes are in bytes."""

    cycles: int
    sram: int
    flash: int
    dram: int
    layers: tuple[Layer, ...]


def read(summary: str, layers: str) -> Estimate:
    """Raises ValueError or KeyError for tables of another form."""
    try:
        return _estimate(summary, layers)
    except (csv.Error, TypeError, OverflowError) as error:
        raise ValueError(error) from error


def _estimate(summary: str, layers: str) -> Estimate:
    (totals,) = csv.DictReader(summary.splitlines())

    def used(*areas: str) -> int:
        return round(sum(float(totals[f"{area}_memory_used"]) for area in areas) * 1024)

    return Estimate(
        cycles=round(float(totals["cycles_total"])),
        sram=used("sram"),
        flash=used("on_chip_flash", "off_chip_flash"),
        dram=used("dram"),
        layers=tuple(map(_layer, csv.DictReader(layers.splitlines()))),
    )


def _layer(row: dict[str, str]) -> Layer:
    sram = row.get("Staging Usage") or row["SRAM Usage"]
    return Layer(
        row.get("Original Operator") or row["NNG Operator"], round(float(row["Op Cycles"])), round(float(sram))
    )
