"""Which operation feeds which, across the borders of delegates."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from orchestrator.formats.operation import Operation, Tensor

Direction = Callable[[Operation], list[Operation]]


class Dataflow:
    """Of operations that are given in the order in which they run."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self._operations = operations
        self._users: dict[Tensor, list[Operation]] = defaultdict(list)
        self._makers: dict[Tensor, list[Operation]] = defaultdict(list)
        for operation in operations:
            for tensor in dict.fromkeys(operation.inputs):
                self._users[tensor].append(operation)
            for tensor in operation.outputs:
                self._makers[tensor].append(operation)

    def users(self, operation: Operation) -> list[Operation]:
        return [user for tensor in operation.outputs for user in self._users[tensor]]

    def makers(self, operation: Operation) -> list[Operation]:
        return [maker for tensor in operation.inputs for maker in self._makers[tensor]]

    def maker(self, tensor: Tensor) -> Operation | None:
        return next(iter(self._makers[tensor]), None)

    @functools.cached_property
    def between_convolutions(self) -> set[Operation]:
        """Those that depend on a convolution, and on which another depends."""
        after = _reached(self._operations, self.makers)
        return after & _reached(reversed(self._operations), self.users)


def nearest(start: Operation, direction: Direction, skipped: Container[Operation]) -> Iterator[Operation]:
    """The neighbours in one direction, looking through those that are `skipped`."""
    queue = [start]
    for operation in queue:
        for neighbour in direction(operation):
            if neighbour not in skipped:
                yield neighbour
            elif neighbour not in queue:
                queue.append(neighbour)


def _reached(operations: Iterable[Operation], earlier: Direction) -> set[Operation]:
    reached: set[Operation] = set()
    for operation in operations:
        if any(other.convolution or other in reached for other in earlier(operation)):
            reached.add(operation)
    return reached
