"""Reads the PTX that `make cuda-check` keeps from a real build. No GPU is needed."""

import os
import re
import struct
import subprocess
from pathlib import Path

import pytest

from torch_inplace._extension import C

KEPT = os.environ.get("TORCH_INPLACE_KEPT_PTX")
pytestmark = pytest.mark.skipif(not KEPT, reason="run by `make cuda-check`")

SOURCES = sorted(path.stem for path in (Path(__file__).parents[2] / "csrc/cuda").glob("*.cu"))
FLOAT = r"\.b?f(16|32|64)"


def ptx_path(source):
    return Path(KEPT, f"{source}.ptx")


def instructions(ptx):
    return set(re.findall(r"^\s*\{?\s*(?:@!?%\w+\s+)?([a-z]\w*(?:\.[\w:]+)+)\s", ptx, re.MULTILINE))


def kernels(source, pattern):
    """The PTX of each kernel whose mangled name matches."""
    bodies = ptx_path(source).read_text().split(".entry ")[1:]
    return [body for body in bodies if re.search(pattern, body.partition("(")[0])]


def inexact(instruction):
    """Whether it fuses or approximates, or leaves ptxas free to fuse it for lack of a rounding."""
    if not re.search(FLOAT, instruction):
        return False
    name, *modifiers = instruction.split(".")
    return (
        name in ("fma", "mad", "atom", "red")
        or not {"ftz", "approx", "full"}.isdisjoint(modifiers)
        or (name in ("add", "sub", "mul", "div") and "rn" not in modifiers)
    )


@pytest.mark.parametrize("source", SOURCES)
def test_no_float_atomic_and_nothing_fused(source):
    found = instructions(ptx_path(source).read_text())
    assert found
    assert not list(filter(inexact, found))


def test_reductions_round_each_operation():
    wanted = {f"{name}.rn.f{bits}" for name in ("add", "sub", "mul", "div") for bits in (32, 64)}
    assert wanted <= instructions(ptx_path("reduce").read_text())


def test_the_search_sees_what_it_looks_for(tmp_path):
    source = tmp_path / "planted.cu"
    source.write_text("__global__ void k(float* x) { atomicAdd(x, x[1] * x[2] + x[3]); }")
    subprocess.run(["nvcc", "--ptx", source, "-o", tmp_path / "planted.ptx"], check=True)
    found = filter(inexact, instructions((tmp_path / "planted.ptx").read_text()))
    assert {name.partition(".")[0] for name in found} == {"fma", "atom"}


@pytest.mark.parametrize(
    ("source", "pattern", "count"),
    [
        ("overwrite", "WidestWord", 3),
        ("gather", "WidestWord", 1),
        ("select", "WidestWord|I(hLi16|tLi8|jLi4|mLi2)E", 10),
        ("reduce", "IfLi4E", 2),
    ],
)
def test_aligned_kernels_use_16_byte_accesses(source, pattern, count):
    bodies = kernels(source, pattern)
    assert len(bodies) == count
    for body in bodies:
        # A pointer that may be null gets generic addressing, with no ".global".
        wide = re.findall(r"\b(ld|st)(?:\.global)?\.(?:v2\.[ubf]64|v4\.[ubf]32)", body)
        assert set(wide) == {"ld", "st"}, body[:200]


@pytest.mark.parametrize("source", [name for name in SOURCES if name != "radix_sort"])
def test_no_spills_and_no_local_memory(source):
    ptx = ptx_path(source)
    target = re.search(r"^\.target (\w+)", ptx.read_text(), re.MULTILINE)[1]
    command = ["nvcc", "--cubin", f"-arch={target}", "--resource-usage", ptx, "-o", os.devnull]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    usage = re.findall(r"properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill", report)
    assert len(usage) >= len(kernels(source, ""))
    assert [name for name, stack, spills in usage if (stack, spills) != ("0", "0")] == []


def test_the_library_holds_machine_code_and_ptx():
    assert C.cuda_architectures == "9.0+PTX"
    image = Path(C.__file__).read_bytes()
    ptx, machine_code = 1, 2
    kinds_by_fatbin = []
    # A fatbin is a header and a list of entries, each of which gives its kind and its sizes.
    for header in re.finditer(re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16)), image):
        at = header.start() + 16
        end = at + struct.unpack_from("<Q", image, header.end())[0]
        kinds_by_fatbin.append(set())
        while at < end:
            kind, _, head, payload = struct.unpack_from("<HHIQ", image, at)
            kinds_by_fatbin[-1].add(kind)
            at += head + payload
    assert kinds_by_fatbin == [{ptx, machine_code}] * len(SOURCES)
