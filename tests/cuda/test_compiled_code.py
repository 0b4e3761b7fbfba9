"""Reads the PTX that `make cuda-check` keeps from a real build. No GPU is needed."""

import functools
import os
import re
import struct
import subprocess
from pathlib import Path

import pytest

from torch_inplace._extension import LIBRARY, C

KEPT = os.environ.get("TORCH_INPLACE_KEPT_PTX")
pytestmark = pytest.mark.skipif(not KEPT, reason="run by `make cuda-check`")

SOURCES = sorted(path.stem for path in (Path(__file__).parents[2] / "csrc/cuda").glob("*.cu"))
FLOAT = r"\.b?f(16|32|64)"
FLOAT_ATOMIC = rf"(atom|red)\S*{FLOAT}"
DIVISION = r"(div|rem)\.[us]64"


def ptx_path(source):
    return Path(KEPT, f"{source}.ptx")


def instructions(ptx):
    return set(re.findall(r"^\s*\{?\s*(?:@!?%\w+\s+)?([a-z]\w*(?:\.[\w:]+)+)\s", ptx, re.MULTILINE))


@functools.cache
def compiled(source):
    """The PTX of each kernel, by its name as the source spells it."""
    bodies = ptx_path(source).read_text().split(".entry ")[1:]
    mangled = "\n".join(body.partition("(")[0] for body in bodies)
    done = subprocess.run(["c++filt"], input=mangled, capture_output=True, text=True, check=True)
    names = re.sub(r"(torch_inplace|cuda|\(anonymous namespace\))::", "", done.stdout)
    return dict(zip(names.splitlines(), bodies, strict=True))


def kernels(pattern=""):
    """The instructions of each kernel whose name matches. There must be one."""
    named = (item for source in SOURCES for item in compiled(source).items())
    found = {name: instructions(body) for name, body in named if re.search(pattern, name)}
    assert found
    return found


def having(pattern, found):
    return {name for name in found if any(re.match(pattern, step) for step in found[name])}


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


# exp and log are made of such operations, and agree with the CPU only to rounding.
@pytest.mark.parametrize("source", [name for name in SOURCES if name != "segment_softmax"])
def test_nothing_is_fused(source):
    found = instructions(ptx_path(source).read_text())
    assert found
    assert not list(filter(inexact, found))


def test_no_atomic_is_of_floats():
    assert not having(FLOAT_ATOMIC, kernels())


@pytest.mark.parametrize(("dtype", "bits"), [("float", 32), ("BFloat16", 32), ("double", 64)])
def test_reductions_round_each_operation(dtype, bits):
    for name, found in kernels(f"Combine<{dtype},").items():
        assert {f"{step}.rn.f{bits}" for step in ("add", "sub", "mul", "div")} <= found, name


def test_no_address_takes_a_64_bit_division():
    # These are the same templates as the others, with functors that divide the values themselves.
    divides_integers = kernels(r"Combine<(unsigned |signed )?(char|short|int|long),")
    assert having(DIVISION, kernels()) <= set(divides_integers)


def test_the_searches_see_what_they_look_for(tmp_path):
    source = tmp_path / "planted.cu"
    source.write_text(
        "__global__ void k(float* x, long a, long b) { atomicAdd(x + a / b, x[1] * x[2] + x[3]); }"
    )
    subprocess.run(["nvcc", "--ptx", source, "-o", tmp_path / "planted.ptx"], check=True)
    found = {"k": instructions((tmp_path / "planted.ptx").read_text())}
    assert {name.partition(".")[0] for name in filter(inexact, found["k"])} == {"fma", "atom"}
    assert having(DIVISION, found) == having(FLOAT_ATOMIC, found) == {"k"}


def test_unordered_reductions_use_atomics_that_never_retry():
    found = kernels("CombineAtomically|Tally")
    for step in ("add", "max"):
        assert having(rf"(atom|red)\S*\.{step}\.[us]", found) == set(found)
    assert not having(r"atom\S*\.cas", kernels("run_"))


def test_hot_groups_share_the_kernel_of_the_others():
    found = kernels("ReduceGroups")
    assert having(r"bar(rier)?\.red", found) == set(found)  # between a hot row's stages
    # Each element has one owner.
    assert not having(r"(atom|red)\.(?!shared)", found)


def test_the_other_groups_of_a_large_grid_take_no_shared_memory():
    assert not having(r"\S*\.shared", kernels("ReduceColdGroups"))


@pytest.mark.parametrize("value", ["unsigned int", "unsigned long"])
def test_the_sort_carries_values_of_both_widths(value):
    assert kernels(f"ListEntries<unsigned int, {value}>")
    assert kernels(f"DeviceRadixSortOnesweepKernel<.*unsigned int, {value},")


@pytest.mark.parametrize(
    "pattern",
    [
        "Gather<WidestWord",
        "Overwrite.*<WidestWord",
        r"Select\w+<(WidestWord|unsigned (char, 16|short, 8|int, 4|long, 2))",
        "Combine<(float, 4|double, 2)",
    ],
)
def test_aligned_kernels_use_16_byte_accesses(pattern):
    found = kernels(pattern)
    for access in ("ld", "st"):
        # A pointer that may be null gets generic addressing, with no ".global".
        assert having(rf"{access}(\.global)?\.(v2\.[ubf]64|v4\.[ubf]32)", found) == set(found)


@pytest.mark.parametrize("source", [name for name in SOURCES if name != "radix_sort"])
def test_no_spills_and_no_local_memory(source):
    ptx = ptx_path(source)
    target = re.search(r"^\.target (\w+)", ptx.read_text(), re.MULTILINE)[1]
    command = ["nvcc", "--cubin", f"-arch={target}", "--resource-usage", ptx, "-o", os.devnull]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    usage = re.findall(r"properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill", report)
    assert len(usage) >= len(compiled(source))
    assert [name for name, stack, spills in usage if (stack, spills) != ("0", "0")] == []


def test_the_library_holds_machine_code_and_ptx():
    assert C.cuda_architectures == "9.0+PTX"
    image = LIBRARY.read_bytes()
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
