"""What a runner's log says of a failure, times and kernels, and what a compiler's says of its own crash."""

from __future__ import annotations

import re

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
