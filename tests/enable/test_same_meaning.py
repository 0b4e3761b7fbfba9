"""With `enable` on, a program means what it meant, but for rounding and which repeat wins."""

import contextlib
import random
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import element_reference
import opinfo
import pytest
import torch
from reference import assert_same_bits
from table import ALL_DTYPES, values
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_inplace as ti
from torch_inplace._extension import C

pytestmark = pytest.mark.filterwarnings("ignore")

WRITES = ["index_add", "index_copy", "index_reduce", "index_put", "put", "bincount"]
WRITES += ["scatter", "scatter_add", "scatter_reduce"]
READS = ["__getitem__", "index_select", "gather", "take", "take_along_dim", "repeat_interleave"]
READS += ["nn.functional.embedding", "nn.functional.embedding_bag"]
DTYPES = [torch.float64, torch.complex128, torch.int64, torch.uint8, torch.bool]


def facts(tensor):
    if tensor.layout != torch.strided:
        return tensor.layout, tensor.shape
    strides = tensor.stride()
    version = None if tensor.is_inference() else tensor._version
    return type(tensor), tensor.dtype, tensor.shape, tensor.numel() and strides, version


class BugOfPyTorchs:
    """A 16-bit product of one-element slices fails an internal assertion, though it is valid."""


def outcome(call):
    """The exception's type, or else the tensors that the call returns."""
    try:
        return [leaf for leaf in tree_leaves(call()) if torch.is_tensor(leaf)]
    except Exception as error:
        return BugOfPyTorchs if "ninputs() == traits::arity" in str(error) else type(error)


def assert_same_meaning(call, label=None, compares_values=True):
    expected = outcome(call)
    with ti.enable() as log:
        found = outcome(call)
    if expected is BugOfPyTorchs and not isinstance(found, type):
        return log
    if isinstance(expected, type) or isinstance(found, type):
        assert found is expected, label
        return log
    assert list(map(facts, found)) == list(map(facts, expected)), label
    for ours, theirs in zip(found, expected, strict=True):
        if compares_values and not ours.is_meta:
            assert_close(ours, theirs, equal_nan=True, msg=lambda text: f"{label}: {text}")
    return log


def forms(info, args, kwargs):
    """The copying, in-place and out= calls, each on copies. They return their arguments too."""

    def call(function, make_out=None):
        own = opinfo.copied((args, kwargs))
        out = {"out": make_out()} if make_out else {}
        return function(*own[0], **own[1], **out), own

    # With `reduce`, PyTorch's scatter has no derivative to compare with.
    if info.name == "scatter" and "reduce" in kwargs:
        yield lambda: call(info.op)
    else:
        yield lambda: opinfo.with_gradients(info.op, args, kwargs)
    if info.inplace_variant:
        yield lambda: call(info.inplace_variant)
    if info.supports_out:
        for make_out in (
            lambda: args[0].new_empty(0),
            lambda: args[0].new_zeros(*args[0].shape, 2)[..., 0],
        ):
            yield lambda make_out=make_out: call(info.op, make_out)


@pytest.mark.parametrize("name", WRITES + READS)
def test_pytorchs_own_samples(name, device, set_threads):
    set_threads(1)  # on which PyTorch's last repeat wins too
    taken = 0
    for dtype in DTYPES:
        for info, args, kwargs in opinfo.samples(
            name, dtype, device, noncontiguous=dtype != DTYPES[0]
        ):
            races = device != "cpu" and name in ("index_copy", "index_put", "put", "scatter")
            for call in forms(info, args, kwargs):
                taken += sum(assert_same_meaning(call, (args, kwargs), not races).taken.values())
    assert taken > 0


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_max_unpool(axes, device, set_threads):
    set_threads(1)
    pool, unpool = (getattr(torch.nn.functional, f"max_{n}{axes}d") for n in ("pool", "unpool"))
    for shape in [(2, 3), (3,), (0, 2)]:
        pooled, places = pool(values((*shape, *[4] * axes)).to(device), 2, return_indices=True)
        formats = [torch.channels_last] * (axes == 2 and len(shape) == 2)
        for x in [pooled, *(pooled.contiguous(memory_format=each) for each in formats)]:
            log = assert_same_meaning(lambda: opinfo.with_gradients(unpool, (x, places, 2), {}))  # noqa: B023
            assert log.taken and not log.passed_on
    pooled, places = pool(values((2, *[4] * axes)), 2, return_indices=True)
    for odd in [(pooled, places + 64), (pooled, places.int()), (pooled.long(), places)]:
        assert not assert_same_meaning(lambda odd=odd: unpool(*odd, 2)).taken


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_overwrites_of_every_dtype_that_pytorch_takes(dtype, set_threads):
    set_threads(1)
    x, rows, v = values((3,), dtype), torch.tensor([2, 0, 2]), values((3,), dtype)
    for write in [
        lambda: x.index_put((rows,), v),
        lambda: x.index_copy(0, rows, v),
        lambda: x.scatter(0, rows, v),
        lambda: x.put(rows, v),
    ]:
        expected, log = outcome(write), assert_same_meaning(write, compares_values=False)
        if not isinstance(expected, type):
            with ti.enable(strict=True):
                assert_same_bits(write(), expected[0])
            assert log.taken


def test_a_bad_index_has_pytorchs_exception_and_writes_nothing():
    x, rows, v = torch.zeros(3, 2), torch.tensor([0, 1, 3]), torch.ones(3, 2)
    for write in [
        lambda: x.index_add_(0, rows, v),
        lambda: x.index_put_((rows,), v),
        lambda: x.scatter_(0, rows[:, None], v),
        lambda: x.T.put_(rows * 2, v[:, 0]),
        lambda: torch.index_copy(v, 0, rows, v, out=x),
    ]:
        expected = outcome(write)
        x.zero_()
        with ti.enable(), pytest.raises(expected):
            write()
        assert not x.any()


def test_pytorchs_own_error_inputs():
    tried = 0
    for info in (info for name in WRITES + READS for info in opinfo.entries(name)):
        for case in info.error_inputs("cpu") if info.error_inputs_func else ():
            sample = case.sample_input
            for strict in (False, True):
                with ti.enable(strict=strict), pytest.raises(case.error_type):
                    info.op(sample.input, *sample.args, **sample.kwargs)
            tried += 1
    assert tried > 20


def random_call(draw):
    """Mostly valid, but any of its parts may be odd."""

    def seldom(usual, *odd):
        return draw.choice(odd) if draw.random() < 0.07 else usual

    def tensor(shape, dtype):
        made = torch.randint(-2, 3, shape).to(dtype)
        return made.mT.contiguous().mT if len(shape) > 1 and draw.random() < 0.3 else made

    def bent(shape):
        return seldom(
            shape,
            [],
            shape[1:],
            [1, *shape],
            [n + 1 for n in shape],
            [0] * len(shape),
            [1] * len(shape),
        )

    shape = [draw.choice([1, 2, 3, 3, seldom(4, 0)]) for _ in range(draw.randrange(4))]
    dtype = draw.choice([torch.float32, torch.float32, torch.int32, *ALL_DTYPES[:-1]])
    dim = seldom(draw.randrange(-len(shape), len(shape)) if shape else 0, 3, -1)
    size, count = shape[dim] if -len(shape) <= dim < len(shape) else 1, seldom(2, 0, 1)
    listed = [count if axis == dim % len(shape) else n for axis, n in enumerate(shape)]
    name = draw.choice([name for name in WRITES if name != "bincount"] + ["scatter", "index_put"])
    index = torch.randint(
        seldom(0, -size - 1, -1),
        max(size, 1) + seldom(0, 1),
        bent(listed if name.startswith("scatter") else [count]),
    )
    index = index.to(
        seldom(torch.int64, torch.int32, torch.int16, torch.uint8, torch.bool, torch.float32)
    )
    source = tensor(bent([count] if name == "put" else listed), seldom(dtype, torch.float64))
    reduce = draw.choice(["sum", "prod", "mean", "amin", "amax", "max", "add"])
    flag, number = draw.random() < 0.5, draw.choice([1, 2, -1, 0.5, True, 300, 1j, 2**40])
    x = tensor(shape, dtype)
    x = seldom(x, x[..., :1].expand(shape) if shape else x)
    args, kwargs = (dim, index, source), {}
    if name == "index_add":
        kwargs = {"alpha": draw.choice([1, number])}
    elif name.endswith("reduce"):
        args, kwargs = (*args, reduce), {"include_self": flag}
    elif name == "scatter":
        args = dim, index, draw.choice([source, number])
        kwargs = draw.choice([{}, {"reduce": "add"}, {"reduce": "multiply"}])
    elif name == "put":
        args = index, source, flag
    elif name == "index_put":
        items = [*[None] * (dim % len(shape) if shape else 0), index]
        items = draw.choice(
            [items, items, [index, index], [index, None, index], [tensor(bent(shape), torch.bool)]]
        )
        args = (
            items,
            draw.choice([source, tensor(bent([]), dtype), tensor(shape[-1:], dtype)]),
            flag,
        )
    name += draw.choice(["", "_"])
    function = getattr(torch.ops.aten if "index_put" in name else torch.Tensor, name)
    return function, (x, *args), kwargs


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 9))]
)
def test_random_calls_valid_or_not(seed, set_threads):
    set_threads(1)
    torch.manual_seed(seed)
    draw, taken = random.Random(seed), 0
    for _ in range(5000):
        function, args, kwargs = random_call(draw)

        def call(function=function, args=args, kwargs=kwargs):
            own = opinfo.copied(args)
            return function(*own, **kwargs), own[0]

        # PyTorch rounds these at each step, or cannot compare them.
        is_exact = args[0].dtype.itemsize > 2 or not args[0].is_floating_point()
        taken += bool(assert_same_meaning(call, (function, args, kwargs), is_exact).taken)
    assert taken > 1500


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint16, torch.uint32, torch.uint64])
@pytest.mark.parametrize("rows", [0, 1])
def test_a_number_that_the_dtype_cannot_hold(dtype, rows):
    x, index = torch.ones(rows, 2, dtype=dtype), torch.zeros(rows, 2, dtype=torch.int64)
    # A new thread has yet to ask PyTorch whether it takes the dtype.
    with ThreadPoolExecutor(1) as thread:
        for number in (2**40, 1, 2**40, -(2**40), 1e30):
            thread.submit(assert_same_meaning, partial(x.scatter, 1, index, number)).result()


def test_operands_that_overlap():
    index = torch.tensor([2, 0, 1])
    for write in [
        lambda x: x.index_add_(0, index, x),
        lambda x: x[1:].index_copy_(0, index[1:], x[:2]),
        lambda x: x.scatter_(0, x, index),
        lambda x: x.index_put_((x,), index),
        lambda x: x.put_(index, x),
        lambda x: torch.index_add(x, 0, index, index, out=x),
        lambda x: torch.scatter_add(index, 0, index, x, out=x),
        lambda x: (x.unfold(0, 2, 1).put_(index[2:], index[:1] + 7), x),
        lambda x: x.repeat(2)[::2].index_add_(0, index, x),
        lambda x: (y := x.repeat(2)[::2]).index_add_(0, index[::2], y[:2]),
        lambda x: x[::2].index_add_(0, index[1:2], x[1:2]),
    ]:
        assert_same_meaning(lambda write=write: write(torch.tensor([1, 2, 0])))


def model(x, index):
    y = (x @ x.mT @ x)[index].cos()
    y = torch.zeros_like(x, dtype=y.dtype).index_add_(0, index, y)
    y[index[:1]] = 2
    return y.scatter_reduce(0, index[:, None].expand(-1, 2), y.index_select(0, index), "amax")


@pytest.mark.parametrize(
    "around",
    [
        torch.inference_mode,
        torch.no_grad,
        lambda: torch.autocast("cpu", torch.bfloat16),
        lambda: torch.device("cpu"),
    ],
    ids=["inference", "no_grad", "autocast", "function mode"],
)
def test_under_other_modes(around):
    x, index = values((4, 2)), torch.tensor([3, 0, 2])

    def call():
        with around():
            return model(x, index), x.clone().index_copy_(0, index, x[:3])

    assert assert_same_meaning(call).taken["index_add_"] == 1


def test_transforms_subclasses_and_other_layouts():
    x, index = values((4, 2), torch.float64), torch.tensor([3, 0, 3])
    for call in [
        lambda: torch.vmap(model, (0, None))(torch.stack([x, -x]), index),
        lambda: torch.vmap(lambda i: x.index_add(0, i, x[:3]))(torch.stack([index, 3 - index])),
        lambda: torch.func.hessian(lambda x: model(x, index).sum())(x),
        lambda: torch.func.functionalize(model)(x, index),
        lambda: torch.jit.trace(model, (x, index))(x, index),
        lambda: torch.jit.script(model)(x, index),
        lambda: model(TwoTensor(x, -x), index).b,
        lambda: model(x.as_subclass(type("Mine", (torch.Tensor,), {})), index).as_subclass(
            torch.Tensor
        ),
        lambda: (x * 1j).conj().index_add_(0, index, (x[:3] * 1j).conj()),
    ]:
        assert assert_same_meaning(call).taken
    on_meta = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), (x, index))
    assert "a meta tensor" in str(assert_same_meaning(lambda: model(*on_meta)))
    assert not assert_same_meaning(
        lambda: x.to_sparse().index_select(0, index).to_dense()
    ).passed_on
    assert "not dense" in str(assert_same_meaning(lambda: x.to_sparse().index_add(0, index, x[:3])))
    with torch.inference_mode():
        frozen = x.clone()
    assert_same_meaning(lambda: frozen.index_add_(0, index, x[:3]))


def test_large_reads_are_taken():
    x, rows, index = values((500, 80)), torch.randint(500, (900,)), torch.randint(80, (400, 70))
    reads = {
        "index_select": lambda: x.T.index_select(1, rows),
        "index": lambda: x[rows - 250],
        "gather": lambda: x.gather(1, index),
    }
    for name, read in reads.items():
        assert assert_same_meaning(read).taken == {name: 1}
    rows[7] = index[7] = 999
    for read in reads.values():
        assert_same_meaning(read)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_every_sum_is_the_plain_loops(dtype, device, set_threads):
    set_threads(2)
    rows, v = torch.randint(9, (40_000,)), values((40_000, 1), dtype)
    expected = element_reference.write_rows(torch.zeros(9, 1, dtype=dtype), 0, rows, v, "sum")
    rows, v, functions = rows.to(device), v.to(device), torch.nn.functional
    x = torch.zeros(9, 1, dtype=dtype, device=device, requires_grad=True)
    with ti.enable(strict=True):
        reads = [
            x[rows],
            x.index_select(0, rows),
            x.gather(0, rows[:, None]),
            x.take(rows[:, None]),
        ]
        reads += [functions.embedding(rows, x)]
        reads += [
            functions.embedding_bag(rows[:, None], x, mode=mode) for mode in ("sum", "mean", "max")
        ]
        for read in reads:
            assert_same_bits(torch.autograd.grad(read, x, v)[0], expected)
        x = x.detach()
        assert_same_bits(x.index_put((rows,), v, accumulate=True), expected)
        assert_same_bits(x.put(rows, v, accumulate=True), expected)
        assert_same_bits(torch.bincount(rows, v[:, 0].float())[:, None].to(dtype), expected)
        x[rows] += v
    assert_same_bits(x, element_reference.write_rows(torch.zeros_like(x), 0, rows.cpu(), v))


# They need no order, or reach one of ours when they run.
PASSED_ON = {
    "one value, or each place once": """index_fill masked_scatter embedding_renorm
        masked_scatter_backward""",
    "views, with no index": "as_strided_scatter diagonal_scatter select_scatter slice_scatter",
    "reach a served operator": """index_put _unsafe_index_put _unsafe_masked_index_put_accumulate
        put index_select_backward gather_backward embedding_backward _embedding_bag_backward
        value_selecting_reduction_backward""",
    "list their entries in a sparse tensor": """embedding_sparse_backward _gather_sparse_backward
        _embedding_bag_sparse_backward""",
    "one owner for each result": "_embedding_bag_per_sample_weights_backward",
    "other forms that call the served one": """bincount embedding_dense_backward _index_put_impl
        _embedding_bag_dense_backward""",
}
LOOKS_LIKE_A_WRITE = re.compile(
    r"scatter|(?<!impl_)index_(?!select$)|(^|_)put$|bincount|unpool"
    r"|(embedding|gather|selecting).*(backward|renorm)"
)


def test_every_indexed_write_of_atens_is_served_or_named():
    named = {name for names in PASSED_ON.values() for name in names.split()}
    served = set(C.switch.operators())
    unknown = []
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, operator = qualified.partition("::")
        name = operator.partition(".")[0].removesuffix("_")
        # Overloads for named tensors turn into the others.
        if namespace == "aten" and LOOKS_LIKE_A_WRITE.search(name) and "dimname" not in operator:
            unknown += [operator] * (operator not in served and name not in named)
    assert unknown == []


def test_beside_deterministic_mode():
    x, index = torch.zeros(3), torch.tensor([1, 1])
    with contextlib.ExitStack() as stack:
        stack.callback(torch.use_deterministic_algorithms, False)
        torch.use_deterministic_algorithms(True)
        with pytest.raises(RuntimeError, match="deterministic"):
            x.put_(index, torch.tensor([1.0, 2.0]))
        with ti.enable(), warnings.catch_warnings():
            warnings.simplefilter("error")
            assert x.put_(index, torch.tensor([1.0, 2.0])).tolist() == [0, 2, 0]


def test_a_dtype_that_pytorch_takes_at_only_one_rank():
    index = torch.tensor([0])
    for shape in [(1, 2), (1,)]:
        x = torch.ones(shape, dtype=torch.uint32)
        assert_same_meaning(lambda x=x: x.index_reduce(0, index, x, "prod"))
