"""The command that starts one process of a runner on a device, and what its report means."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

LOG = "executor_runner.log"
TRACE = "trace.etdp"
OUTPUT = "output"

# Each process has a folder two levels below the workspace. Paths are relative to it, since the runner
# splits its inputs at commas and the loader its folders at colons, and a home folder may hold either.
_UP = "../.."
_LOADER = re.compile(r"(?P<root>(?:.*/)?)lib(?:64)?/ld-linux-(?P<machine>[\w-]+)\.so\.\d")
_PEAKS = {
    r"Max RSS \(KiB\): (\d+)": 1024,  # toybox
    r"Maximum resident set size \(kbytes\): (\d+)": 1024,  # GNU and BusyBox
    r"(\d+) +maximum resident set size": 1,  # macOS
}

# Takes the folders of earlier processes. One whose link went silent may still run, and would slow the next.
FORGET = """
for old in "$@"; do
  if pid=$(cat "runs/$old/pid"); then
    case $(tr '\\000' ' ' <"/proc/$pid/cmdline" || ps -ww -p "$pid" -o args=) in *"$old"*) kill -s KILL "$pid" ;; esac
  fi
  rm -rf "runs/$old"
done 2>/dev/null
"""

# The log goes to a file, so that the link is idle while the runner is timed. The status is printed from inside
# `time`, since each system's `time` reports a signal in its own way.
_START = f"""
folder=$1 earlier=$2 usage=$3 logcat=$4
shift 4
forget() {{ {FORGET} }}
forget $earlier
mkdir -p "runs/$folder" && cd "runs/$folder" && : >{LOG} || exit
read_logcat() {{ logcat -v brief -T "$since.000" "$@" -s XNNPACK:V ExecuTorch:V 2>/dev/null; }}
if [ "$logcat" ]; then since=$(date +%s); fi
if [ "$logcat" = follow ]; then read_logcat >logcat & fi
if [ "$usage" ] && env time $usage true >/dev/null 2>&1; then timer="env time $usage"; else timer=; fi
$timer sh -c 'sh -c "echo \\$\\$ >pid; exec \\"\\$@\\"" sh "$@" >{LOG} 2>&1; echo "status $?"' sh "$@"
if [ "$logcat" = follow ]; then sleep 1; elif [ "$logcat" ]; then read_logcat -d >logcat; fi
if [ "$logcat" ]; then grep "( *$(cat pid)): " logcat >>{LOG}; fi
rm -f pid
for file in *; do if [ -f "$file" ]; then echo "file $file"; fi; done
if [ -s {TRACE} ]; then echo traced; fi
df -Pk .
"""


@dataclass(frozen=True, kw_only=True)
class Staged:
    """Paths in a device's workspace. `start` is the runner's command line, without flags."""

    start: tuple[str, ...]
    pte: str
    inputs: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One process.

    `affinity` has bit n set for CPU n. `kernels` follows logcat all along, as a kernel log outgrows its buffer.
    """

    threads: int
    executions: int
    timeout: float
    outputs: bool = False
    traces: bool = True
    affinity: int | None = None
    kernels: bool = False
    extra: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Report:
    status: int | None
    peak_memory: int | None
    traced: bool
    outputs: tuple[int, ...]
    full: bool


def staged(tree: str, names: Collection[str], program: str, system: str, pte: str, inputs: Sequence[str]) -> Staged:
    """`names` are the runner's files, in the folder `tree`. All three kinds of path are relative to the workspace."""
    tree = f"{_UP}/{tree}"
    libraries = f"{tree}/{posixpath.join(posixpath.dirname(program), 'lib')}"
    if loader := next(filter(None, map(_LOADER.fullmatch, names)), None):
        libc = f"{tree}/{loader['root']}lib/{loader['machine'].replace('-', '_')}-linux-gnu"
        prefix = [f"{tree}/{loader[0]}", "--library-path", f"{libraries}:{libc}"]
    else:
        # Set last of all: a Mac's own programs, its shell among them, drop this variable.
        prefix = ["env", f"{'DYLD' if system == 'darwin' else 'LD'}_LIBRARY_PATH={libraries}"]
        if any(name.endswith("Skel.so") for name in names):  # What Qualcomm's DSP loads, it looks for by itself.
            prefix.append(f"ADSP_LIBRARY_PATH={libraries}")
    return Staged(
        start=(*prefix, f"{tree}/{program}"), pte=f"{_UP}/{pte}", inputs=tuple(f"{_UP}/{path}" for path in inputs)
    )


def pinned(affinity: int | None) -> list[str]:
    """A bare hexadecimal mask is the one form that both toybox and util-linux take."""
    return [] if affinity is None else ["taskset", f"{affinity:x}"]


def runner_command(files: Staged, launch: Launch, folder: str) -> list[str]:
    return [
        *pinned(launch.affinity),
        *files.start,
        f"--model_path=../{folder}/{files.pte}",  # The folder's name is how FORGET knows the process.
        f"--cpu_threads={launch.threads}",
        f"--num_executions={launch.executions}",
        *([f"--etdump_path={TRACE}"] if launch.traces else []),  # Without the tracer the flag is unknown.
        *([f"--inputs={','.join(files.inputs)}"] if files.inputs else []),
        *([f"--output_file={OUTPUT}"] if launch.outputs else []),
        *launch.extra,
    ]


def watched(command: Sequence[str], system: str, kernels: bool, folder: str, earlier: Sequence[str]) -> list[str]:
    """Runs `command` in a new folder, and prints what `report` reads."""
    logcat = "" if system != "android" else "follow" if kernels else "dump"
    return ["sh", "-c", _START, "sh", folder, " ".join(earlier), "-l" if system == "darwin" else "-v", logcat, *command]


def report(text: str) -> Report:
    status = re.search(r"^status (\d+)$", text, re.MULTILINE)
    peaks = [int(found[1]) * unit for pattern, unit in _PEAKS.items() if (found := re.search(pattern, text))]
    return Report(
        status=int(status[1]) if status else None,
        peak_memory=max(peaks, default=0) or None,
        traced="traced" in text.splitlines(),
        outputs=tuple(sorted(map(int, re.findall(rf"^file {OUTPUT}-(\d+)\.bin$", text, re.MULTILINE)))),
        full=bool(re.search(r" \d{1,2} +\d+% +/|No space left", text)),  # df shows under 100 kB.
    )
