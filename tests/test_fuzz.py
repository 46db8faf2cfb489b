"""Readers of files and logs meet any bytes with an answer or a refusal. test_sme2.py damages real files as well."""

import contextlib
import mmap
import struct
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import Failure
from orchestrator.formats import etdump, logs, mlia, pte
from orchestrator.formats.flatbuffer import Damaged
from orchestrator.targets import vela

PHRASES = [
    "E 00:00:00.1 executorch:method.cpp:7] ", "F/ExecuTorch ( 12): ", "failed with status 0x", "Iteration 1 of 1: ",
    " ms", "Using x microkernel '", "Simulation is stopping. Reason: ", " inferences finished", "output[0]: tensor",
    "Output[0][0]: (float) ", "[0] = ", "ethosu_pmu_cycle_cntr : ", "NPU Inferences : ", "#[RUN THIS]\n", 'echo "',
    '" | base64 -d > etdump', "*** ", "method ", "\x1b[", "\x04", "\n", " ", "0", "9", "f", "A=", "nan",
]  # fmt: skip
TOTALS = "cycles_total,sram_memory_used,on_chip_flash_memory_used,off_chip_flash_memory_used,dram_memory_used\n"


def read_as_any_log(text):
    logs.kernels(text)
    assert len(logs.cause(text) or "") < 2000
    assert all(each < 1e16 for each in logs.iterations(text))
    assert len(logs.read_firmware_log(text.encode()).line) <= 300


@given(st.lists(st.sampled_from(PHRASES) | st.text(max_size=3) | st.just("9" * 5000), max_size=30))
def test_any_log_can_be_read(parts):
    read_as_any_log("".join(parts))


@pytest.mark.parametrize("phrase", PHRASES)
def test_a_log_of_one_phrase_or_one_endless_number_does_not_hang_a_pattern(phrase):
    read_as_any_log(phrase * (300_000 // len(phrase)))
    read_as_any_log(f"{phrase}{'9' * 300_000} ms")


@pytest.mark.parametrize("column", range(5))
@pytest.mark.parametrize("damage", ["inf", "nan", "", '"', "\0", "1e999", "x" * 140_000, None], ids=range(8))
def test_velas_table_is_read_whole_and_refused_with_any_value_damaged(column, damage):
    row = ["7", "1", "2", "3", "4"]
    read = vela.read_estimate(TOTALS + ",".join(row), "")
    assert (read.cycles, read.sram, read.flash, read.dram) == (7, 1024, 5120, 4096)
    row[column : column + 1] = [] if damage is None else [damage]
    with pytest.raises(ValueError):
        vela.read_estimate(TOTALS + ",".join(row), "")


def test_json_nested_without_end_is_refused():
    with pytest.raises(Failure, match="cannot be read"):
        mlia.read(b"[" * 1_000_000)


@pytest.mark.parametrize("reader", [pte, etdump])
@given(words=st.lists(st.integers(0, 40) | st.sampled_from([0x00040008, 0x00080008, 2**31, 2**32 - 4]), max_size=40))
def test_offsets_that_lead_anywhere_are_read_or_refused_in_little_memory(reader, words):
    tracemalloc.start()
    with contextlib.suppress(Damaged):
        reader.parse(struct.pack(f"<{len(words)}I", *words))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize(("reader", "prefix"), [(pte, b""), (etdump, bytes(4))])
def test_a_damaged_length_that_fits_in_a_huge_file_is_refused_before_it_is_allocated(reader, prefix):
    # The root's offset, a vtable whose second field is the list, the root, and the list's length.
    head = prefix + struct.pack("<I4s4HiII", 16, b"ET12", 8, 8, 0, 4, 8, 4, 30_000_000)
    with mmap.mmap(-1, 1 << 30) as huge, pytest.raises(Damaged, match="a list of 30,000,000 items"):
        huge[: len(head)] = head
        reader.parse(huge)
