"""Under `enable`, PyTorch's writes have the loop's derivatives."""

import contextlib
from functools import partial

import pytest
import torch
from compiling import assert_same_trees, compiled_autograd
from compiling import fresh_compiler as fresh_compiler
from isolation import isolated
from table import values
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.functional import embedding, embedding_bag, max_unpool1d, max_unpool3d
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import torch_inplace as ti
from torch_inplace import functional

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce|The reduce argument")

ROWS = torch.tensor([2, 0, 2, 2])
INDEX = torch.tensor([[2, 0], [1, 0], [2, 0], [2, 1]])
MASK = torch.tensor([False, True])


def assign(x, key, v):
    x = x.clone()
    x[key] = v
    return x


def assign_to_view(x, v):
    x = x.repeat(1, 2)
    x[:, 1:3][ROWS] = v
    return x


# Of a destination of shape [3, 2] and updates of shape [4, 2].
WRITES = {
    "assignment": lambda x, v: assign(x, ROWS - 3, v),
    "assignment to a view": assign_to_view,
    "a broadcast row": lambda x, v: assign(x, ROWS, v[0]),
    "a broadcast number": lambda x, v: assign(x, (ROWS[:, None], INDEX[0] // 2), v[0, 0]),
    "a mask": lambda x, v: assign(x, (slice(None), MASK), v[:3, :1]),
    "a mask and numbers": lambda x, v: assign(x, (ROWS, MASK), v[:, 0]),
    "index_put": lambda x, v: x.index_put((ROWS, ROWS // 2), v[:, 1]),
    "index_put, adding": lambda x, v: x.index_put((ROWS,), v[:1], accumulate=True),
    "index_add": lambda x, v: x.index_add(0, ROWS, v, alpha=3),
    "index_copy": lambda x, v: x.index_copy(0, ROWS, v),
    "index_copy_": lambda x, v: x.clone().index_copy_(0, ROWS, v),
    "put": lambda x, v: x.put(INDEX - 2, v),
    "put_": lambda x, v: x.clone().T.put_(INDEX - 2, v),
    "scatter": lambda x, v: x.scatter(0, INDEX, v),
    "scatter_ of a part": lambda x, v: x.clone().scatter_(0, INDEX[:3], v),
    "scatter_add of a part": lambda x, v: x.scatter_add(0, INDEX[:3], v),
    "scatter, multiplying": lambda x, v: x.scatter(0, INDEX, v, reduce="multiply"),
    "scatter_ of a factor": lambda x, v: (x * v[0]).scatter_(0, INDEX, 2.0, reduce="multiply"),
    "max_unpool1d": lambda x, v: max_unpool1d(v.T[None] * x[0, 0], INDEX.T[None], 2),
    "max_unpool3d": lambda x, v: max_unpool3d(v[None, None] * x[0, 0], INDEX[None, None], 1),
}
for _reduce in ("sum", "prod", "mean", "amax", "amin"):
    for _keeps in (True, False):
        _options = {"reduce": _reduce, "include_self": _keeps}
        WRITES[f"scatter_reduce {_reduce} {_keeps}"] = lambda x, v, o=_options: x.scatter_reduce(
            0, INDEX, v, **o
        )
        if _reduce != "sum":
            WRITES[f"index_reduce_ {_reduce} {_keeps}"] = lambda x, v, o=_options: (
                x.clone().index_reduce_(0, ROWS, v, **o)
            )


def arguments():
    return [values(shape, torch.float64).requires_grad_() for shape in [(3, 2), (4, 2)]]


@pytest.mark.parametrize("name", WRITES)
def test_gradcheck_with_repeats(name):
    with ti.enable(strict=True):
        assert torch.autograd.gradcheck(WRITES[name], arguments(), check_forward_ad=True)
        assert torch.autograd.gradgradcheck(WRITES[name], arguments())


# One for each rule, since compiling them all takes minutes.
SOME = ["assignment to a view", "a mask and numbers", "put_", "max_unpool1d"]
SOME += ["scatter_reduce prod True", "index_reduce_ amax False"]
some_and_all = pytest.mark.parametrize(
    "names", [SOME, pytest.param(WRITES, marks=pytest.mark.long)], ids=["some", "all"]
)


def joined(names, x, v):
    return torch.cat([WRITES[name](x, v).flatten() for name in names])


@pytest.mark.usefixtures("fresh_compiler")
@some_and_all
@pytest.mark.parametrize(("backend", "dynamic"), [("aot_eager", True), ("inductor", False)])
def test_gradcheck_of_compiled_code(backend, dynamic, names):
    eager, args = partial(joined, list(names)), arguments()
    compiled = torch.compile(eager, backend=backend, dynamic=dynamic, fullgraph=True)
    with ti.enable(strict=True), torch._functorch.config.patch(donated_buffer=False):
        assert torch.autograd.gradcheck(compiled, args)


@some_and_all
def test_compiled_autograd(names):
    args = arguments()
    with ti.enable():
        expected = torch.autograd.grad(joined(names, *args).square().sum(), args)
        with compiled_autograd("aot_eager"):
            joined(names, *args).square().sum().backward()
    assert_close([each.grad for each in args], list(expected))


def test_transforms_have_the_loops_gradients():
    x, v = (each.detach() for each in arguments())
    with ti.enable(strict=True):
        for name in ("index_copy", "scatter_reduce prod False", "assignment"):
            write = WRITES[name]
            expected = torch.autograd.functional.jacobian(write, (x, v))
            for jacobian in (torch.func.jacrev, torch.func.jacfwd):
                assert_close(jacobian(write, (0, 1))(x, v), expected)
            pull = torch.func.grad(lambda x, v, write=write: write(x, v).sum(), 1)
            batched = torch.vmap(pull)(torch.stack([x, x]), torch.stack([v, v]))
            assert_close(batched[1], expected[1].sum((0, 1)))


@pytest.mark.parametrize("name", ["assignment", "put_", "scatter_reduce prod True", "max_unpool1d"])
def test_vectorized_forward_mode(name):
    x, v = (each.detach() for each in arguments())
    jacobian = partial(torch.autograd.functional.jacobian, WRITES[name], (x.T.contiguous().T, v))
    with ti.enable(strict=True):
        assert_close(jacobian(vectorize=True, strategy="forward-mode"), jacobian())


def test_forward_mode_into_a_transposed_tensor():
    x, v = arguments()
    x = x.detach().T.contiguous().requires_grad_()
    with ti.enable(strict=True):
        for write in (WRITES["scatter_reduce amax True"], WRITES["index_copy"]):
            call = partial(lambda x, v, write: write(x.T, v), write=write)
            assert torch.autograd.gradcheck(call, (x, v), check_forward_ad=True)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_recomputes_in_the_state_of_its_forward_pass(reentrant):
    def gradient(forward, backward):
        x, v = arguments()
        with forward():
            result = checkpoint(WRITES["index_copy"], x, v, use_reentrant=reentrant)
        with backward():
            result.sum().backward()
        return v.grad[:, 0].tolist()

    assert gradient(ti.enable, contextlib.nullcontext) == [0, 1, 0, 1]
    assert gradient(contextlib.nullcontext, ti.enable) == [1, 1, 1, 1]


@isolated
def test_a_compilation_before_the_first_enable_leaves_no_trace():
    def gradient():
        x, v = arguments()
        result = torch.compile(WRITES["assignment"], backend="aot_eager")(x, v)
        return torch.autograd.grad(result.sum(), v)[0][:, 0].tolist()

    assert gradient() == [1, 1, 1, 1]
    with ti.enable():
        assert gradient() == [0, 1, 0, 1]


def test_fake_tensors_still_find_shapes():
    with ti.enable(), FakeTensorMode(allow_non_fake_inputs=True):
        assert WRITES["a mask and numbers"](*arguments()).shape == (3, 2)


def test_max_unpool_of_channels_last_under_vmap():
    unpool = partial(torch.nn.functional.max_unpool2d, kernel_size=2)
    x, places = values((2, 1, 2, 2, 3)).movedim(-1, 2), torch.tensor([5, 1, 5, 9]).view(2, 2)
    with ti.enable(strict=True):
        found = torch.vmap(torch.func.grad(lambda u: unpool(u, places.expand_as(u)).sum()))(x)
    assert torch.equal(found, torch.tensor([[0.0, 1], [1, 1]]).expand_as(x))


def test_a_destination_that_was_left_out_shares_no_tie():
    x, v = torch.zeros(1, requires_grad=True), torch.zeros(2, requires_grad=True)
    with ti.enable():
        result = x.scatter_reduce(0, torch.tensor([0, 0]), v, "amax", include_self=False)
    assert [each.tolist() for each in torch.autograd.grad(result, (x, v))] == [[0], [0.5, 0.5]]


def test_the_gradient_is_pytorchs_again_when_it_is_off():
    with ti.enable():
        pass
    x, v = arguments()
    result = x.index_copy(0, ROWS, v)
    assert result.grad_fn.name() == "IndexCopyBackward0"
    assert torch.autograd.grad(result.sum(), v)[0].all()


def test_a_subclass_keeps_pytorchs_gradient_and_the_log_says_so():
    x, v = (TwoTensor(each, each.clone()) for each in arguments())
    with ti.enable() as log:
        x.index_copy(0, ROWS, v)
    assert "index_copy, for the gradient of a tensor subclass" in str(log)
    with ti.enable(strict=True), pytest.raises(RuntimeError, match="tensor subclass"):
        x.index_copy(0, ROWS, v)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("mode", [None, "sum", "mean"])
def test_scale_grad_by_freq_divides_each_rows_sum(mode, dtype, device):
    ids = torch.tensor([[4, 1, 4], [0, 4, 1], [4, 2, 4]], device=device)
    weight = values((6, 2), dtype).to(device).requires_grad_()
    options = {"padding_idx": 2, "scale_grad_by_freq": True} | ({"mode": mode} if mode else {})
    lookups = (
        (embedding_bag, functional.embedding_bag) if mode else (embedding, functional.embedding)
    )
    # The sums are too large for float16.
    upstream = (torch.rand((3, 2) if mode else (3, 3, 2)) * 2e4 + 4e4).to(device, dtype)
    terms = upstream.float().cpu()
    if mode:
        sizes = (ids != 2).sum(1).cpu()[:, None] if mode == "mean" else 1
        terms = (terms / sizes)[:, None].expand(3, 3, 2)
    expected = torch.zeros(6, 2)
    for row, term in zip(ids.flatten().tolist(), terms.flatten(0, 1), strict=True):
        expected[row] += term * (row != 2)
    expected /= ids.flatten().cpu().bincount(minlength=6).clamp_min(1)[:, None]
    with ti.enable(strict=True):
        for lookup in lookups:
            found = torch.autograd.grad(lookup(ids, weight, **options), weight, upstream)
            assert_same_trees(found, [expected.to(dtype)])
