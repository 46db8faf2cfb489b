"""What the logs of runners, compilers and firmware say of failures, times, kernels and outputs."""

from __future__ import annotations

import base64
import binascii
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

LIMIT = 4 << 20

_ERRORS = {
    0x01: "Internal: a fault inside the runtime or a backend",
    0x02: "InvalidState: a call came out of order",
    0x10: "NotSupported: this runtime cannot do it",
    0x11: "NotImplemented: this runtime does not have it yet",
    0x12: "InvalidArgument: an operator or input was given something that it cannot take",
    0x13: "InvalidType: a value is of the wrong kind",
    0x14: "OperatorMissing: a kernel is not linked in",
    0x20: "NotFound: a backend or other resource is absent",
    0x21: "MemoryAllocationFailed: a memory pool is too small",
    0x22: "AccessFailed: a file cannot be read",
    0x23: "InvalidProgram: the .pte is not valid for this runtime",
    0x24: "InvalidExternalData: the .ptd is missing or wrong",
    0x25: "OutOfResources",
    0x30: "DelegateInvalidCompatibility: the payload does not suit this backend",
    0x31: "DelegateMemoryAllocationFailed",
    0x32: "DelegateInvalidHandle",
}
_COMPLAINT = re.compile(
    r"^[EF](?: [\d:.]+ executorch:\S+\]|/ExecuTorch *\( *\d+\):) (?:In function \w+\(\), )?(.*)$", re.MULTILINE
)
_STATUS = re.compile(r"(?:failed with status|failed:|inputs:) 0x([0-9a-f]{1,8})")
_LONGEST = 1000
_HARMLESS = "midr"  # Healthy runs, too, complain that they cannot read the CPU's id.

# Each crash ends with its compiler's request for a report, which no error in the code does.
_REQUEST = re.compile(r"^(Please submit a full bug report|PLEASE submit a bug report)", re.MULTILINE)
_CAUSE = re.compile(r"^.*(: internal compiler error: |: error: .*frontend command failed).*", re.MULTILINE)

COMPILER_CRASH_REMEDY = (
    "That is the toolchain's fault, and says nothing about the revision. Choose another under `pins`: "
    "`compiler` for Linux, such as gcc-15 or clang-19, `ndk` for Android, or `zephyr-sdk` for Zephyr. "
    "A lock that holds only GCC 12 gains GCC 14 from `orchestrator lock`."
)


class ClippedLog:
    """The start and the end of an output, however much is printed."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._left_out = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        if len(self._kept) > 2 * LIMIT:
            self._clip()

    def _clip(self) -> None:
        if len(self._kept) > LIMIT:
            self._left_out += len(self._kept) - LIMIT
            del self._kept[LIMIT // 2 : -LIMIT // 2]

    def __bytes__(self) -> bytes:
        self._clip()
        gap = f"\n[{self._left_out:,} bytes left out]\n".encode() if self._left_out else b""
        return bytes(self._kept[: LIMIT // 2] + gap + self._kept[LIMIT // 2 :])


def cause(log: str) -> str | None:
    """The first complaint, which is the most specific, and the meaning of the final status code."""
    parts = [line.strip()[:_LONGEST] for line in _COMPLAINT.findall(log) if _HARMLESS not in line][:1]
    return " ".join([*parts, *filter(None, [status(log)])]) or None


def status(log: str) -> str | None:
    """The meaning of the last status code."""
    if not (codes := _STATUS.findall(log)):
        return None
    code = int(codes[-1], 16)
    return f"(error {code:#04x} = {code}, {_ERRORS.get(code, 'unknown to us')})"


def iterations(log: str) -> tuple[float, ...]:
    """The milliseconds of each inference of the log's last process. Runners before 1.3.1 log none."""
    found = re.findall(r"Iteration (\d+) of \d+: (\d{1,15}(?:\.\d+)?) ms", log)
    start = max((index for index, (count, _) in enumerate(found) if count == "1"), default=0)
    return tuple(float(took) for _, took in found[start:])


def generations(log: str) -> list[tuple[float, float]]:
    """For each text that our runner generated, the milliseconds to its first token and those for all the others."""
    found = re.findall(r"Generation \d+ of \d+: first token ([\d.]+) ms, the others ([\d.]+) ms", log)
    return [(float(first), float(others)) for first, others in found]


def kernels(log: str) -> tuple[str, ...]:
    return tuple(sorted(set(re.findall(r"Using [^'\n]{0,80}microkernel '([^'\s]{1,200})'", log))))


def compiler_crash(log: str) -> str | None:
    """The line in which GCC or Clang says that it crashed."""
    cause = _CAUSE.search(log)
    return cause[0].strip()[:500] if cause and _REQUEST.search(log) else None


Outcome = Literal[
    "passed", "wrong NPU", "small pool", "full registry", "failed inference", "aborted", "fault", "timed out",
    "never booted", "unfinished",
]  # fmt: skip

_FAULT = r"(?i:hard ?fault|\*\*\* \w+ FAULT|\[critical\])|ZEPHYR FATAL ERROR|Assertion|ASSERTION FAIL|qemu: fatal"
_FIRMWARE_ERROR = r"^[EF][ :]"
_SHORTAGE = r"Memory allocation failed: (\d{1,20})B requested.{0,40}, (\d{1,20})B available"
# The first kind that is found is the cause, since a wrong NPU also fails the inference, which may then trap.
_TROUBLE: dict[Outcome, str] = {
    "wrong NPU": r"NPU config mismatch",
    "small pool": _SHORTAGE,
    "full registry": r"number of kernels to be registered is larger than the limit",
    "failed inference": r"(?:Program loading|method \S+|invocation) failed|Missing operator|Test_result: FAIL",
    "aborted": r"^F[ :].*assert failed",
    "fault": rf"{_FAULT}|{_FIRMWARE_ERROR}",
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


def read_firmware_log(log: bytes, timed_out: bool = False) -> FirmwareLog:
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
                line = next(filter(re.compile(_FIRMWARE_ERROR).search, lines))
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
