"""Builds a call of any function from a source of random choices, in guarded storage."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from table import INTEGERS, Sample, values

GUARD_BYTES = 64
POOL_LENGTH = 4096
MODES = ["raise", "drop", "wrap"]
INDEX_DTYPES = ["int64"] * 6 + ["int32"] * 3 + [str(dtype)[len("torch.") :] for dtype in INTEGERS]
LAZY_DTYPES = [torch.float32, torch.float64, torch.complex64, torch.complex128]


@dataclass(frozen=True)
class Size:
    """Of a call that is built to measure. A slice has `slice_bytes`, or else one element."""

    rows: int
    entries: int
    slice_bytes: int = 0


@functools.cache
def pool(dtype, awkward):
    """Values to cut tensors from. An awkward pool has zeros and arbitrary bits, so NaNs too."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        drawn = values((POOL_LENGTH,), dtype)
        if awkward and dtype != torch.bool:
            raw = drawn.view(torch.uint8).view(POOL_LENGTH, -1)
            raw[::3] = torch.randint(256, raw[::3].shape)
            raw[::41] = 0
    return drawn


def bytes_of(tensor, storage):
    """The bytes that lie in `storage` where `tensor` lies in its own."""
    width = tensor.element_size()
    strides = [stride * width for stride in tensor.stride()]
    offset = tensor.storage_offset() * width
    return np.ndarray((*tensor.shape, width), np.uint8, storage, offset, (*strides, 1))


class Builder:
    """A tame call is valid in TensorFlow too, and contiguous."""

    def __init__(self, random, dtype, size=None, tame=False):
        self.random, self.dtype, self.size, self.tame = random, dtype, size, tame
        self.awkward = self.odd(1 / 4)
        self.storages = []

    def odd(self, chance):
        return not self.tame and self.random.random() > 1 - chance

    def axes(self, most):
        sizes = [1, 2, 3, 5] if self.tame else [1, 1, 2, 2, 3, 3, 4, 5, 7, 0]
        return [self.random.choice(sizes) for _ in range(self.random.randint(0, most))]

    def slice_axes(self):
        if self.size:
            length = math.ceil(self.size.slice_bytes / self.dtype.itemsize)
            split = length > 0 and length % 4 == 0 and self.odd(1 / 4)
            return [4, length // 4] if split else [length] * (length > 0)
        # Vector loops take a cache line at a time, and then each power of two that is left.
        return [*self.axes(1), self.random.randint(1, 140)] if self.odd(1 / 3) else self.axes(3)

    def strides(self, shape, expands):
        order = list(reversed(range(len(shape))))
        plain = not self.odd(1 / 4 if self.size else 1 / 2)
        if not plain and self.odd(1 / 2):
            order = self.random.sample(order, len(order))
        strides, reach = [0] * len(shape), 1
        for axis in order:
            if plain or not (expands and self.odd(1 / 6)):
                strides[axis] = reach + (not plain and self.odd(1 / 3))
                reach = strides[axis] * max(shape[axis], 1)
        return strides, reach

    def tensor(self, shape, dtype=None, written=False, beside=None):
        """A view with guards at both ends and in its gaps. It may overlap the tensor `beside`."""
        dtype = dtype or self.dtype
        strides, reach = self.strides(shape, expands=not written)
        if beside is not None and self.odd(1 / 5):
            storage = self.storage_of(beside)
            storage = storage[: len(storage) // dtype.itemsize * dtype.itemsize].view(dtype)
            if reach <= len(storage):
                offset = self.random.randint(0, len(storage) - reach)
                return storage.as_strided(shape, strides, offset)
        guard = GUARD_BYTES // dtype.itemsize
        offset = guard + (self.random.randint(1, 9) if self.odd(1 / 3) else 0)
        start = self.random.randrange(POOL_LENGTH)
        end = start + offset + reach + guard
        source = pool(dtype, self.awkward)
        if end > POOL_LENGTH:
            source = source.view(torch.uint8).repeat(end // POOL_LENGTH + 1).view(dtype)
        storage = source[start:end].clone()
        self.storages.append(storage.view(torch.uint8))
        view = storage.as_strided(shape, strides, offset)
        # A negated NaN's bits are left open, and ATen gives a negated complex zero either sign.
        if dtype in LAZY_DTYPES and not self.awkward and self.odd(1 / 10):
            return view.conj() if dtype.is_complex else torch._neg_view(view)
        return view

    def storage_of(self, tensor):
        start = tensor.untyped_storage().data_ptr()
        return next(storage for storage in self.storages if storage.data_ptr() == start)

    def indices(self, shape, sizes, beside):
        """Coordinates into axes of `sizes`, on the last axis."""
        generator = np.random.default_rng(self.random.getrandbits(32))
        dtypes = INDEX_DTYPES[:9] if self.tame or self.size else INDEX_DTYPES
        dtype, shape = self.random.choice(dtypes), (*shape, len(sizes))
        limits = np.maximum(np.array(sizes, np.int64), 1)
        drawn = generator.integers(0, 2**40, shape) % limits
        if self.odd(1 / 4):  # a hot row
            drawn *= generator.integers(0, 2, (*shape[:-1], 1))
        if len(shape) > 1 and self.odd(1 / 4):
            drawn.sort(axis=0)
        if self.odd(1 / 4):  # from the end
            drawn -= limits * (generator.random(shape) < 0.3)
        drawn = drawn.astype(dtype)
        if drawn.size and self.odd(1 / 4):
            info, size = np.iinfo(dtype), self.random.choice(sizes)
            for _ in range(self.random.randint(1, 3)):
                wild = self.random.choice([size, -1, -size - 1, 2**32, info.min, info.max])
                drawn.flat[self.random.randrange(drawn.size)] = min(max(wild, info.min), info.max)
        # Indices make awkward values of what they overwrite, and no valid bools.
        beside = beside if self.awkward and self.dtype != torch.bool else None
        indices = self.tensor(shape, getattr(torch, dtype), beside=beside)
        indices.numpy()[...] = drawn
        return indices

    def entry_axes(self):
        if self.size:
            return [self.size.entries]
        return [self.random.randint(1, 40)] if self.odd(1 / 8) else self.axes(2)

    def updates(self, shape, x):
        return self.tensor([] if self.odd(1 / 10) else shape, beside=x)

    def mode(self):
        return {} if self.tame else {"mode": self.random.choice(MODES)}

    def rows(self, op):
        rest, entries = self.slice_axes(), self.entry_axes()[:1]
        rows = self.size.rows if self.size else self.random.randint(self.tame, 9)
        dim = self.random.randint(0, len(rest)) if self.odd(1 / 3) else 0
        x = self.tensor([*rest[:dim], rows, *rest[dim:]], written=op.destination == 0)
        i, shape = self.indices(entries, [rows], x)[..., 0], [*rest[:dim], *entries, *rest[dim:]]
        if not entries and self.odd(1 / 4):
            i, shape = None, x.shape
        elif not entries and i.dtype != torch.uint64 and self.odd(1 / 2):
            i = i.item()
        args = (x, i) if op.name == "alias_inplace_read" else (x, i, self.updates(shape, x))
        return args, {"dim": dim - x.dim() * self.odd(1 / 4), **self.mode()}

    def coordinates(self, op):
        rest, entries = self.slice_axes(), self.entry_axes()
        indexed = [self.size.rows] if self.size else self.axes(5 if self.odd(1 / 8) else 3)
        if self.tame and not indexed:
            indexed = [4]
        if op.name == "gather_nd":
            batch = self.axes(2) if not self.size and self.random.random() > 0.6 else []
            x = self.tensor(batch + indexed + rest)
            fill = {"fill_value": 1} if self.odd(1 / 2) else {}
            return (x, self.indices(batch + entries, indexed, x), len(batch)), self.mode() | fill
        x, entries = self.tensor(indexed + rest, written=op.destination == 0), entries or [1]
        indices, updates = self.indices(entries, indexed, x), self.updates(entries + rest, x)
        args = (indices, updates, [*x.shape]) if op.name == "scatter_nd" else (x, indices, updates)
        return args, self.mode()

    def segments(self, op):
        rest, [entries, *_] = self.slice_axes(), [*self.entry_axes(), 1]
        size = self.size.rows if self.size else self.random.randint(0, 9)
        reduces = op.name.endswith(("sum", "mean", "prod", "amin", "amax"))
        weighted = op.name.endswith(("sum", "mean")) and self.odd(1 / 2)
        dim = self.random.randint(0, len(rest)) if not weighted and self.odd(1 / 3) else 0
        has_source = reduces and self.odd(1 / 2)
        rows = self.random.randint(0, 9) if has_source else entries
        x = self.tensor([*rest[:dim], rows, *rest[dim:]])
        index, options = self.indices([entries], [size], x)[..., 0], {"dim": dim, **self.mode()}
        if op.name in ("grouped_update", "grouped_add"):
            # Unlike a row function, a Groups does not count from the end.
            options["mode"] = self.random.choice(["drop", "wrap"])
            return (self.tensor([*rest[:dim], size, *rest[dim:]]), index, x, size), options
        source = self.indices([entries], [rows], x)[..., 0] if has_source else None
        heads = rest[: self.random.randint(0, len(rest))]
        weights = self.tensor([entries, *heads]) if weighted else None
        options |= {"rows": rows} if op.name == "grouped_mean" else {}
        return (x, index, size, source, weights)[: 5 if reduces else 3], options

    def elements(self, op):
        rest, [entries, *_] = self.slice_axes(), [*self.entry_axes(), 1]
        rest = [max(size, 1) for size in rest]  # PyTorch takes an empty index of any shape
        rows = self.size.rows if self.size else self.random.randint(0, 9)
        dim = self.random.randint(0, len(rest))
        x = self.tensor([*rest[:dim], rows, *rest[dim:]], written=op.destination == 0)
        options = {"dim": dim - x.dim() * self.odd(1 / 4), **self.mode()}
        if "index" in op.name:
            index = self.indices([entries], [rows], x)[..., 0]
            return (x, index, self.tensor([*rest[:dim], entries, *rest[dim:]], beside=x)), options
        shape = [self.random.randint(1, size) if self.odd(1 / 4) else size for size in rest]
        shape.insert(dim, entries)
        drawn = [1 if axis != dim and self.odd(1 / 4) else size for axis, size in enumerate(shape)]
        index = self.indices(drawn, [rows], x)[..., 0].expand(shape)
        if op.name.endswith("gather"):
            return (x, index), options
        return (x, index, self.tensor([n + self.odd(1 / 6) for n in shape], beside=x)), options

    def index_tuple(self, op):
        [entries, *_] = [*self.entry_axes(), 1]
        rows = self.size.rows if self.size else self.random.randint(1, 9)
        between, columns = self.random.randint(1, 20), self.random.randint(1, 5)
        x = self.tensor([rows, between, columns])
        generator = np.random.default_rng(self.random.getrandbits(32))
        i, j = (
            torch.from_numpy(generator.integers(-size, size, shape))
            for size, shape in [(rows, (entries, 1)), (columns, self.random.randint(1, 2))]
        )
        return (x, i, j, self.updates([entries, len(j), between], x)), {}

    def select(self, op):
        shape = self.entry_axes()[:1] + self.slice_axes()
        first = self.tensor(shape, written=op.destination is not None)
        other = self.updates(shape, first)
        beside = first if self.dtype == torch.bool else None
        cond = self.tensor(
            shape[: self.random.choice([len(shape), 1, 0])], torch.bool, False, beside
        )
        t_is_first = op.destination == 1 or (op.destination is None and self.odd(1 / 2))
        return ((cond, first, other) if t_is_first else (cond, other, first)), {}

    def copies(self, op):
        rest = self.slice_axes()
        sizes = [*self.entry_axes(), self.random.randint(1, 3)]
        if op.name == "concat":
            return tuple(self.tensor([size, *rest]) for size in sizes), {}
        x = self.tensor([sum(sizes), *rest])
        return ((x, sizes) if op.name == "split" else (x,)), {}

    def sample(self, op):
        kinds = {"index_put": self.index_tuple, "functional": self.elements}
        kinds |= {"inplace": self.rows, "scatter": self.coordinates, "gather": self.coordinates}
        kinds |= {"segment": self.segments, "grouped": self.segments}
        kinds |= {"select": self.select, "": self.copies}
        build = next(build for word, build in kinds.items() if word in op.name)
        return Sample("random", *build(op))
