"""Each argument of each function and operator is spoiled in turn, under a cap on memory and time.

Some spoiled calls are still valid. The rest must raise a clear error and leave every tensor intact.
test_errors.py holds the types and the words of the errors.
"""

import contextlib
import faulthandler
import functools
import re
import warnings

import numpy as np
import pytest
import torch
from isolation import isolated, memory_cap
from operators import OPERATORS, recorded_calls
from refusals import NOT_DENSE, is_dense, refused, remember, with_history
from table import OPS
from torch.utils._pytree import tree_map_only

import torch_inplace as ti

GUARD = 32
SECONDS_FOR_A_CALL = 20
LARGEST = 2**63 - 1
# torch.ops itself raises the OverflowError, for a Scalar beyond 64 bits.
ERRORS = (IndexError, OverflowError, RuntimeError, TypeError, ValueError)
# What a failure inside torch or the standard library says, in place of a message for the user.
UNCLEAR = ("INTERNAL ASSERT", "report a bug", "std::", "vector::", "ArrayRef", "Could not run")


def with_storage_of(nbytes):
    def spoil(tensor):
        tensor = tensor.clone()
        tensor.untyped_storage().resize_(nbytes(tensor))
        return tensor

    return spoil


def stretched(*shape):
    return lambda tensor: tensor.new_ones(()).expand(shape)


def filled(extreme):
    return lambda tensor: torch.full_like(tensor, extreme, dtype=torch.int64)


LOST_STORAGE = {
    "freed": with_storage_of(lambda tensor: 0),
    "shrunk": with_storage_of(lambda tensor: tensor.nbytes - 1),
}
TENSORS = {
    **NOT_DENSE,
    **LOST_STORAGE,
    **{str(d): lambda t, d=d: t.to(d) for d in (torch.bool, torch.uint64, torch.float8_e5m2)},
    "bits": lambda tensor: torch.empty(tensor.shape, dtype=torch.bits16),
    "meta": lambda tensor: tensor.to("meta"),
    "0-d": lambda tensor: tensor.new_ones(()),
    "empty": lambda tensor: tensor.new_ones(0),
    "one more axis": lambda tensor: tensor[None],
    "flat": torch.flatten,
    "reversed axes": lambda tensor: tensor.permute([*reversed(range(tensor.dim()))]),
    "64 axes": stretched(*[1] * 64),
    "many rows": lambda tensor: tensor.new_ones(()).expand(2**40, *tensor.shape[1:]),
    "wide rows": lambda tensor: tensor.new_ones(()).expand(*tensor.shape[:-1], 2**40),
    "bytes that overflow": stretched(2**31, 2**31),
    "vast and empty": stretched(2**62, 0),
    "empty and vast": stretched(0, 2**62),
    "largest": filled(LARGEST),
    "smallest": filled(-LARGEST - 1),
    "None": lambda tensor: None,
}
INTEGERS = [-1, 0, 1, 2, 64, 2**31, 2**32, LARGEST, -LARGEST - 1, 2**64, None]
SIZES = [[], [-1], [0], [LARGEST, LARGEST, 7], [2**40], [2**32, 2**32], [0, 2**62, 4], [1] * 99]
WORDS = ["", "Drop", "div", "wrap", "é", None]


def nested(depth, width=1):
    return functools.reduce(lambda inner, _: [inner] * width, range(depth), 0)


def holding_itself():
    items = []
    items.append(items)
    return items


# No function takes any of these, for any argument.
OBJECTS = {
    "ragged": [[0, 1], [0]],
    "ragged in depth": [0, [[0], 0]],
    "deep": nested(100_000),
    "exponential": nested(60, 2),
    "cyclic": holding_itself(),
    "endless": range(10**30),
    "text": "0",
    "list of text": ["0"],
    "dict": {0: 0},
    "slice": slice(2),
    "array of objects": np.array([0, None]),
    "array of text": np.array(["0"]),
    "list of sparse tensors": [torch.ones(2).to_sparse()],
}


def spoiled(argument):
    """Labelled stand-ins for an argument, chosen by its type."""
    if torch.is_tensor(argument):
        for label, spoil in TENSORS.items():
            # A 0-d tensor has no nested form, and an empty one needs no storage.
            if argument.dim() > 0 if label in NOT_DENSE else argument.numel() > 0:
                yield label, spoil(argument.detach())
    elif isinstance(argument, (list, tuple)) and torch.is_tensor(argument[0]):
        yield "no tensors", []
        yield from ((label, [*argument, bad]) for label, bad in spoiled(argument[0]))
    elif isinstance(argument, (list, tuple)):
        yield from ((str(sizes), sizes) for sizes in SIZES)
        yield from ((f"ends in {n}", [*argument[:-1], n]) for n in INTEGERS)
    elif isinstance(argument, bool):
        yield "negated", not argument
    elif isinstance(argument, str):
        yield from ((repr(word), word) for word in WORDS)
    else:
        yield from ((str(integer), integer) for integer in INTEGERS)
        yield "a tensor", torch.zeros(2, dtype=torch.int64)


class Guarded:
    """Copies of a call's tensors, each in the middle of a larger storage."""

    def __init__(self, arguments, history):
        self.history, self.storages, self.checks = history, [], []
        self.arguments = tree_map_only(torch.Tensor, self.copy, arguments)

    def copy(self, tensor):
        ones = tensor.new_ones(GUARD)
        storage = torch.cat([ones, tensor.detach().flatten(), ones])
        storage = with_history(storage) if self.history else storage
        view = storage[GUARD:-GUARD].view(tensor.shape)
        self.storages.append(storage)
        self.checks += [remember(storage), remember(view)]
        return view

    def assert_guards_intact(self):
        for storage in self.storages:
            assert (torch.cat([storage[:GUARD], storage[-GUARD:]]) == 1).all()


def try_call(name, function, arguments, key, bad, must_fail, history):
    """`arguments` has positions and keywords for keys."""
    print(name, flush=True)  # so that a crash can be traced to its call
    faulthandler.dump_traceback_later(SECONDS_FOR_A_CALL, exit=True)
    call = Guarded(arguments, history)
    given = {**call.arguments, key: bad}
    version = bad._version if is_dense(bad) else None
    try:
        function(
            *(value for key, value in given.items() if isinstance(key, int)),
            **{key: value for key, value in given.items() if isinstance(key, str)},
        )
    except ERRORS as error:
        assert not any(words in str(error) for words in UNCLEAR), str(error)[:200]
        assert version is None or bad._version == version
        for assert_intact in call.checks:
            assert_intact()
    else:
        assert not must_fail, "it was accepted"
        call.assert_guards_intact()


@contextlib.contextmanager
def trials():
    """Gives a form of `try_call` that goes on after a failure, and reports them all at the end."""
    failures = []

    def attempt(name, *args):
        for history in (False, True):
            try:
                try_call(name, *args, history)
            except Exception as error:
                failures.append(f"{name}: {error!r:.250}")
                return

    warnings.simplefilter("ignore")
    with memory_cap(2 << 30):
        yield attempt
    faulthandler.cancel_dump_traceback_later()
    assert not failures, "\n".join(failures)


def is_unusable(name, key, label):
    only_its_shape = key == 0 and name.endswith(("empty_like", "_repeats"))
    return label in NOT_DENSE or (label in LOST_STORAGE and not only_its_shape)


# These differ from another function only in the name of their reduction.
HAS_A_TWIN = re.compile(
    r".*_(sub|mul|min|amin|argmin|max|prod)_?|grouped_update|tensor_scatter_add_?"
    r"|(alias_)?inplace_update|functional_prod_.*"
)


@isolated
def test_every_operator():
    try_operators([name for name in OPERATORS if not has_a_twin(name)])


@pytest.mark.long
@isolated
def test_the_twins_of_operators():
    try_operators(list(filter(has_a_twin, OPERATORS)))


def has_a_twin(operator):
    return HAS_A_TWIN.fullmatch(operator.partition("::")[2].partition(".")[0])


def try_operators(names):
    calls = recorded_calls()
    with trials() as attempt:
        for name in names:
            operator, args, kwargs = calls[name]
            arguments = dict(enumerate(args)) | kwargs
            for at, parameter in enumerate(operator._schema.arguments):
                key = parameter.name if parameter.kwarg_only else at
                arguments.setdefault(key, parameter.default_value)
            # Beside one broadcast value, 2^40 indices are a valid call that takes an hour.
            if name.endswith(("_scatter", "_scatter_")):
                arguments |= {0: torch.ones(4, 3), 1: torch.ones(2, 3), 3: torch.tensor([1, 1])}
            for key, argument in arguments.items():
                for label, bad in spoiled(argument):
                    if "_scatter_number" in name and (key, label) == (2, "wide rows"):
                        continue  # for the same reason
                    must_fail = is_unusable(name, key, label)
                    attempt(f"{name}, {key}: {label}", operator, arguments, key, bad, must_fail)


@pytest.mark.parametrize("view", [([3], [1], -1), ([3], [1], 4), ([2], [6], 0), ([2], [1, 1], 0)])
def test_a_traced_view_must_lie_within_its_base(view):
    storage, ops = torch.zeros(12), torch.ops.torch_inplace
    for operator in (ops._select_view, ops._select_view_):
        with refused(ValueError, "does not lie within", storage):
            operator(storage[3:9], [1], *view, torch.tensor(False), None, torch.tensor(1.0))


@isolated
def test_every_function():
    try_functions([op for op in OPS if not HAS_A_TWIN.fullmatch(op.name)])


@pytest.mark.long
@isolated
def test_their_twins():
    try_functions([op for op in OPS if HAS_A_TWIN.fullmatch(op.name)])


def try_functions(ops):
    calls = [
        ("empty", ti.empty, ([2, 3], torch.float32), {}),
        ("empty_like", ti.empty_like, (torch.ones(2),), {}),
    ]
    for op in ops:
        for sample in op.samples():
            if sample.label in ("dropped", "wrapped", "filled", "rows", "three", "(3, 2)"):
                calls.append((op.name, op.function, sample.args, sample.kwargs))
    with trials() as attempt:
        for name, function, args, kwargs in calls:
            arguments = dict(enumerate(args)) | kwargs
            for key, argument in arguments.items():
                for label, bad in [*spoiled(argument), *OBJECTS.items()]:
                    must_fail = label in OBJECTS or is_unusable(name, key, label)
                    attempt(f"{name}, {key}: {label}", function, arguments, key, bad, must_fail)


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.filterwarnings("ignore:An output")
def test_a_tensor_that_is_not_read_needs_no_storage():
    x, rows = torch.tensor([1.0, 2.0]), torch.tensor([1, 1])
    assert ti.empty_like(freed(torch.ones(3)), init=True).tolist() == [0, 0, 0]
    assert ti.select(x > 1, x, -x, out=freed(torch.ones(3))).tolist() == [-1, 2]
    with ti.enable():
        assert torch.index_add(x, 0, rows, x, out=freed(torch.ones(3))).tolist() == [1, 5]


def test_the_storage_of_a_subclass_is_checked():
    class Passing(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            return super().__torch_dispatch__(function, types, args, kwargs or {})

    with refused(RuntimeError, "was it freed"):
        ti.deep_copy(freed(torch.Tensor._make_subclass(Passing, torch.ones(3))))
