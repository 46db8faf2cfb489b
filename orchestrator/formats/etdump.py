"""The profiling events of an ETDump. Times are in ticks: the file does not state their unit."""

from __future__ import annotations

from dataclasses import dataclass

from orchestrator.formats.flatbuffer import Bytes, Damaged, Table


@dataclass(frozen=True, slots=True)
class Event:
    """`delegated` marks what a backend reported from inside the delegate call `instruction`."""

    name: str
    chain: int
    instruction: int
    delegated: bool
    start: int
    end: int

    @property
    def ticks(self) -> int:
        return self.end - self.start


@dataclass(frozen=True)
class Block:
    """Events in the order in which they ended. Each inference adds a block named `Execute`."""

    name: str
    events: tuple[Event, ...]


@dataclass(frozen=True)
class Trace:
    blocks: tuple[Block, ...]

    @property
    def inferences(self) -> list[Block]:
        return [block for block in self.blocks if block.name == "Execute"]


def parse(data: Bytes) -> Trace:
    expected = 4 + int.from_bytes(data[:4], "little")
    if expected > len(data):
        raise Damaged(f"it is cut short: {len(data):,} of {expected:,} bytes")
    return Trace(tuple(_block(run) for run in Table.root(data, 4).tables(1)))


def _block(run: Table) -> Block:
    profiles = (event.table(0) for event in run.tables(3))
    return Block(run.text(0), tuple(_event(profile) for profile in profiles if profile))


def _event(profile: Table) -> Event:
    label = profile.text(4)
    number = profile.number(3, "i", -1)
    event = Event(
        name=profile.text(0) or label or f"delegate event {number}",
        chain=profile.number(1, "i"),
        instruction=profile.number(2, "i", -1),
        delegated=bool(label) or number != -1,
        start=profile.number(6, "Q"),
        end=profile.number(7, "Q"),
    )
    if event.ticks < 0:
        raise Damaged("an event ends before it starts")
    return event
