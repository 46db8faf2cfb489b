"""What the serial log of ExecuTorch's firmware says. It alone decides: a simulator's exit status means nothing."""

from __future__ import annotations

import base64
import binascii
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

Outcome = Literal[
    "passed", "wrong NPU", "small pool", "full registry", "failed inference", "aborted", "fault", "timed out",
    "never booted", "unfinished",
]  # fmt: skip

_FAULT = r"(?i:hard ?fault|\*\*\* \w+ FAULT|\[critical\])|ZEPHYR FATAL ERROR|Assertion|ASSERTION FAIL|qemu: fatal"
_COMPLAINT = r"^[EF][ :]"
_SHORTAGE = r"Memory allocation failed: (\d{1,20})B requested.{0,40}, (\d{1,20})B available"
# The first kind that is found is the cause, since a wrong NPU also fails the inference, which may then trap.
_TROUBLE: dict[Outcome, str] = {
    "wrong NPU": r"NPU config mismatch",
    "small pool": _SHORTAGE,
    "full registry": r"number of kernels to be registered is larger than the limit",
    "failed inference": r"(?:Program loading|method \S+|invocation) failed|Missing operator|Test_result: FAIL",
    "aborted": r"^F[ :].*assert failed",
    "fault": rf"{_FAULT}|{_COMPLAINT}",
}
# After one of these nothing more of use comes, though a simulator or a board would idle for ever. `exit` is Zephyr's,
# and all that an abort prints if ExecuTorch's logging is off.
LAST_WORDS = rf"\x04|Program complete, exiting|{_FAULT}|^F[ :]|^exit\r?\n"

_BOOTED = re.compile(r"Booting Zephyr|executorch:")
_SUCCEEDED = re.compile(r"Model executed successfully|\d inferences finished|Model run: 1")
_OWN_LIMIT = re.compile(r"Simulation is stopping\. Reason: .{0,200} has been exceeded")
_OUTPUT = re.compile(
    r"output\[(\d{1,6})\]: tensor|Output\[(\d{1,6})\]\[(\d{1,9})\]: \(\w+\) (\S+)|\[(\d{1,9})\] = (\S+)"
)
_LEVEL = re.compile(r"^[DIEF] \[executorch:[^\]]*\] *")


@dataclass(frozen=True, kw_only=True)
class Shortage:
    """An allocation that one of the two memory pools could not serve, in bytes."""

    pool: Literal["method", "temporary"]
    requested: int
    available: int


@dataclass(frozen=True, kw_only=True)
class FirmwareLog:
    """`line` is the one that shows what went wrong. `outputs` holds each one's values in the order of memory.

    `cycles` are the NPU's, per inference. `delegations` counts the calls into the NPU, if the firmware does.
    """

    outcome: Outcome
    line: str
    outputs: dict[int, list[float]]
    cycles: float | None
    delegations: int | None
    etdump: bytes | None
    shortage: Shortage | None


def read(log: bytes, timed_out: bool = False) -> FirmwareLog:
    text = re.sub(r"\x1b\[[\d;]*m|\r", "", log.decode(errors="replace"))
    outcome, line = _outcome(text, timed_out or bool(_OWN_LIMIT.search(text)))
    cycles = _number(r"ethosu_pmu_cycle_cntr *: *", text)
    count = _number(r"NPU Inferences *: *", text)
    return FirmwareLog(
        outcome=outcome,
        line=_LEVEL.sub("", line).strip()[:300],
        outputs=_outputs(text),
        cycles=_per_inference(cycles, count or 1),
        delegations=_number(r"NPU delegations *: *", text),
        etdump=_etdump(text),
        shortage=_shortage(text),
    )


def _per_inference(cycles: int | None, count: int) -> float | None:
    """A whole number stays one, as results show it."""
    if cycles is None:
        return None
    return cycles / count if cycles % count else cycles // count


def _outcome(text: str, timed_out: bool) -> tuple[Outcome, str]:
    lines = [line for line in text.splitlines() if line.strip()]
    for outcome, pattern in _TROUBLE.items():
        if line := next(filter(re.compile(pattern).search, lines), None):
            if outcome == "aborted":  # An error before it, if there is one, says why.
                line = next(filter(re.compile(_COMPLAINT).search, lines))
            return outcome, line
    last = "".join(lines[-1:])
    if not (_BOOTED.search(text) or _SUCCEEDED.search(text)):
        return "never booted", last
    if _SUCCEEDED.search(text) and re.search(LAST_WORDS, text):
        return "passed", ""
    return "timed out" if timed_out else "unfinished", last


def _shortage(text: str) -> Shortage | None:
    """The log does not name the pool. Loading takes from the method's, and executing from the temporary one."""
    if not (found := re.search(_SHORTAGE, text)):
        return None
    stage = re.search(r"Execution of method|Loading of method|Preparing inputs", text[found.end() :])
    return Shortage(
        pool="temporary" if stage and stage[0] == "Execution of method" else "method",
        requested=int(found[1]),
        available=int(found[2]),
    )


def _number(label: str, text: str) -> int | None:
    found = re.search(label + r"(\d{1,20})", text)
    return int(found[1]) if found else None


def _outputs(text: str) -> dict[int, list[float]]:
    """A value that is garbled or out of turn is dropped, so its output comes up short."""
    outputs: dict[int, list[float]] = {}
    current = None
    for header, own, own_position, own_value, position, value in _OUTPUT.findall(text):
        if header or own:
            current = outputs.setdefault(int(header or own), [])
        if not header and current is not None and int(own_position or position) == len(current):
            word = own_value or value
            with suppress(ValueError):
                current.append(float({"true": "1", "false": "0"}.get(word, word)))
    return outputs


def _etdump(text: str) -> bytes | None:
    """It comes inside a shell command, which is never run."""
    found = re.search(
        r'^echo "([A-Za-z0-9+/=]+)" \| base64 -d *> *etdump', text.partition("#[RUN THIS]")[2], re.MULTILINE
    )
    with suppress(binascii.Error):
        return base64.b64decode(found[1]) if found else None
    return None
