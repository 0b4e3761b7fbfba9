"""Inductor gives eager's values, aliases and gradients for programs that hold a write of ours.

TORCH_INPLACE_PROGRAMS sets how many are drawn, and TORCH_INPLACE_FIRST_PROGRAM the first seed.
"""

import os

import pytest
from compiling import fresh_compiler as fresh_compiler
from quick_kernels import quick_kernels
from random_programs import Program, random_program

pytestmark = pytest.mark.usefixtures("fresh_compiler")

COUNT = int(os.environ.get("TORCH_INPLACE_PROGRAMS", "10"))
FIRST = int(os.environ.get("TORCH_INPLACE_FIRST_PROGRAM", "0"))


@pytest.fixture(autouse=True, scope="module")
def with_quick_kernels():
    with quick_kernels():
        yield


def assert_same_as_eager(program):
    differences = program.differences()
    assert not differences, "\n".join([str(program), *differences])


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_a_random_program(seed):
    program = random_program(seed)
    # Shown if the compiler raises.
    print(program)
    assert_same_as_eager(program)


def written(statements, results="", **options):
    return Program(tuple(statements.split("; ")), (results,), **options)


OURS = "ti.alias_inplace_add(x, i, 1)"
ELSEWHERE = "ti.alias_inplace_add(z, i, 1)"
KINDS = {
    "a clone between writes": written(f"x[1] = y[0]; old = x.clone(); {OURS}", "old"),
    "two clones of one value": written(f"v = y * 2; {OURS}", "v.clone(), v.clone()"),
    "views of a restored clone": written(f"x[1] = y[0]; v = x.clone(); {OURS}", "v[1:], v.t()"),
    "a product with ones": written(f"v = y * torch.ones_like(y); {OURS}", "v"),
    "a joined split": written(f"v = torch.cat(y.split([1, 3], 1), 1); {OURS}", "v"),
    "a copying write of an input that is then cleared": written(
        f"v = x.index_put((p,), y[1:]); x.zero_(); {ELSEWHERE}", "v"
    ),
    "a write that reads its destination": written(f"x[p] = x[:-1].clone(); {ELSEWHERE}"),
    "a mirror after ATen's write": written(f"x[p] = y[1:]; x.add_(x.flip(0)); {ELSEWHERE}"),
    "a mirror after a write that needs no order": written(
        "x[p] = 2; x.add_(x.flip(0))", enabled=True
    ),
    "a snapshot after ATen's write": written(f"x[p] = z[1:]; y.copy_(x); x.add_(1); {ELSEWHERE}"),
    "a store of a transposed value": written(f"{ELSEWHERE}; x.t().copy_(x * 2)"),
    "a shift of a computed value": written(f"{ELSEWHERE}; x[1:] = (x + 1)[:-1]"),
    "a shift under enable": written("x[1:] = x[:-1].clone(); y[i] = z[1:]", enabled=True),
    "a split of a cat": written(
        "v = torch.cat([y, x], 1).split([4, 4], 1); " + OURS, "v[0], v[1] * 2"
    ),
    "a returned part of a cat": written(f"v = x * 2; w = torch.cat([v, y]); {OURS}", "w, v[1:]"),
    "a write to a part of a cat": written(
        "v = x * 2; w = torch.cat([v, y]); ti.alias_inplace_add(v, i, w[1:4])", "v, w"
    ),
    "a write to a cat of a part": written(
        "v = (x * 2).index_put((p,), y[1:]); w = torch.cat([v, y]); w[p] = z[1:]; " + ELSEWHERE,
        "w, v + w[:4]",
    ),
    "a clone saved for the backward pass": written(
        f"v = x.clone() * y; {OURS}", "v", trained=("y",)
    ),
    "a saved clone of an input with history": written(
        f"v = x.clone() * y; {OURS}", "v", trained=("x", "y")
    ),
    "zeros added to a transposed gradient": written(
        "y.copy_(y.clone()); ti.alias_inplace_update(x, i, z[1:])",
        "y",
        trained=("y", "z"),
        strided=("y",),
    ),
    "a transposed gradient under enable": written(
        "y.copy_(y.clone()); x[i] = z[1:]",
        "y",
        trained=("y", "z"),
        strided=("y",),
        enabled=True,
    ),
    "an exchange of inputs": written(
        f"v = x.clone(); x.copy_(y); y.copy_(v); {ELSEWHERE}", dynamic=True
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_of_fault(kind):
    assert_same_as_eager(KINDS[kind])
