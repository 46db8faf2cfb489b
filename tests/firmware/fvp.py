#!/usr/bin/env python3
"""Stands in for a Corstone FVP. It refuses what the real one is not known to take, and logs what the ELF would."""

import argparse
import os
import re
import sys
import time
from pathlib import Path

assert os.environ["LD_LIBRARY_PATH"].endswith("/python/lib"), "libpython3.9.so.1.0: cannot open shared object file"
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--version", action="version", version="Fast Models")
parser.add_argument("-C", action="append", default=[])
parser.add_argument("-a", required=True, type=Path)
arguments = parser.parse_args()

name, elf = Path(sys.argv[0]).name, arguments.a.read_bytes()
given, is_bare = dict(each.split("=", 1) for each in arguments.C), b"stand-in bare metal" in elf
board, family = ("mps4_board", "u85") if name.endswith("320") else ("mps3_board", name[-3:].lower())
macs = given.pop("mps4_board.subsystem.ethosu.num_macs" if family == "u85" else "ethosu.num_macs")
needed = {
    f"{board}.visualisation.disable-visualisation": "1",
    f"{board}.telnetterminal0.start_telnet": "0",
    f"{board}.uart0.out_file": "-",
    f"{board}.uart0.unbuffered_output": "1",
    f"{board}.uart0.shutdown_on_eot": "1",
}
if family == "u85":
    needed["vis_hdlcd.disable_visualisation"] = "1"
    if not is_bare:
        needed |= {f"{board}.subsystem.iotss3_systemcontrol.INITSVTOR_RST": "0", f"{board}.subsystem.cpu0.MPU_S": "16"}
assert given == needed, f"parameter error: {given.items() ^ needed.items()}"


def say(text, level="I"):
    print(f"{level} [executorch:arm_executor_runner.cpp:1 main()] {text}", end="\r\n", flush=True)


print(f"Ethos-U rev 1 --- {name} with {macs} MACs")
say("Model buffer loaded")
if re.search(rb"--accelerator-config=ethos-(u\d+-\d+)", elf)[1].decode() != f"{family}-{macs}":
    if b"NPU config mismatch" in elf:  # The driver's log is on.
        print("E: NPU config mismatch. npu.macs_per_cc=7, optimizer.macs_per_cc=8")
    say("Ethos-U invocation failed error (-1)", "F")
    time.sleep(3600)
if is_bare:
    for line in ("2 inferences finished", "NPU Inferences : 2", "NPU delegations: 2 (1.00 per inference)"):
        say(line)
    cycles = 411 if b"with memory timings" in elf else 97  # Without them, memories answer at once.
    say(f"ethosu_pmu_cycle_cntr :   {2 * cycles} ({cycles}.00 per inference)")
    print("".join(f"Output[0][{index}]: (float) 4.000000\r\n" for index in range(5)))
    trace = Path(sys.argv[0]).with_name("trace.base64").read_text()
    print(f'#[RUN THIS]\necho "{trace}" | base64 -d >etdump.bin\ntouch /out/executed\n#[END]')
else:
    say("Model executed successfully.")
    say("  output[0]: tensor scalar_type=Float numel=5")
    for index in range(5):
        say(f"    [{index}] = 4.000000")
say("Program complete, exiting.\n\x04")
print("Info: /OSCI/SystemC: Simulation stopped by user.")
sys.exit(3)  # Its status means nothing.
