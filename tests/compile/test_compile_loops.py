"""A compiled loop of reads and writes carries one buffer through its backward pass."""

import pytest
import torch
from compiling import assert_same_trees
from compiling import fresh_compiler as fresh_compiler
from quick_kernels import quick_kernels

import torch_inplace as ti
from benchmarks.allocations import allocations

pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.compiles_slowly]


def loop(weight, reads, transposed=False):
    buffer = weight.new_zeros(8, 4000).T.clone() if transposed else weight.new_zeros(4000, 8)
    ti.alias_inplace_update(buffer, 0, weight)
    for t, earlier in enumerate(reads, start=1):
        rows = ti.alias_inplace_read(buffer, earlier)
        ti.alias_inplace_update(buffer, t, rows[0] + rows[1] + rows[2])
    return buffer


@pytest.mark.parametrize("transposed", [False, True])
def test_the_backward_pass_allocates_one_buffer_and_gives_eager_modes_bits(transposed):
    weight, steps = torch.randn(8, requires_grad=True), 10
    reads = torch.stack([torch.randint(t, (3,)) for t in range(1, steps + 1)])
    gradient = torch.randn(8, 4000).T if transposed else torch.randn(4000, 8)
    with quick_kernels():
        compiled = torch.compile(loop, fullgraph=True)
        found, expected = (
            torch.autograd.grad(each(weight, reads, transposed), weight, gradient)
            for each in (compiled, loop)
        )
        assert_same_trees(found, expected)
        result = compiled(weight, reads, transposed)
        # Whatever the steps, torch 2.11 makes one more copy of a gradient that is not contiguous.
        buffers = 1 + (transposed and torch.__version__ < "2.12")
        assert (
            allocations(lambda: result.backward(gradient)).total < (buffers + 0.5) * gradient.nbytes
        )


def test_reads_of_a_complex_tensor():
    def function(x, rows):
        return (ti.alias_inplace_read(x, rows) * ti.alias_inplace_read(x, rows + 1)).real.sum()

    x, rows = torch.randn(4, dtype=torch.complex64, requires_grad=True), torch.tensor([0, 2, 0])
    with quick_kernels():
        found, expected = (
            torch.autograd.grad(f(x, rows), x) for f in (torch.compile(function), function)
        )
    torch.testing.assert_close(found, expected)


def test_a_sum_that_the_user_wrote_keeps_its_order():
    def function(x, rows, v):
        return x + ti.inplace_add(torch.zeros_like(x), rows, v)

    arguments = torch.ones(1), torch.tensor([0, 0]), torch.tensor([2.0**30, -(2.0**30)])
    with quick_kernels():
        assert torch.compile(function)(*arguments) == 1
