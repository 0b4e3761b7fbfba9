"""The plain loop that defines every result. It shares no code with the kernels."""

import itertools

import numpy as np
import torch

HALVES = (torch.float16, torch.bfloat16)


def _plain(tensor):
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    # ATen's copy turns each byte of a bool into 0 or 1.
    stored = tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor
    return stored.reshape(-1).contiguous().clone().reshape(tensor.shape).view(tensor.dtype)


def _bytes(tensor):
    """An array of the tensor's shape, with one more axis for the bytes of an element."""
    flat = _plain(tensor).reshape(-1)
    flat = flat.as_strided(flat.shape, (1,)).view(torch.uint8)
    return flat.numpy().reshape(*tensor.shape, tensor.element_size())


def _from_bytes(array, dtype):
    if array.size == 0:
        return torch.empty(array.shape[:-1], dtype=dtype)
    return torch.from_numpy(array.reshape(-1).copy()).view(dtype).reshape(array.shape[:-1])


def numbers(tensor):
    return _plain(tensor.float() if tensor.dtype in HALVES else tensor).numpy()


def _complex(real, imag, like):
    result = np.empty(np.shape(real), like.dtype)
    result.real, result.imag = real, imag
    return result


def _mul(x, y):
    if x.dtype.kind != "c":
        return x * y
    a, b, c, d = x.real, x.imag, y.real, y.imag
    return _complex(a * c - b * d, a * d + b * c, x)


def _div(x, y):
    if x.dtype.kind in "iu":
        if (y == 0).any():
            raise ValueError("zero divisor")
        return (x - np.fmod(x, y)) // y
    if x.dtype.kind != "c":
        return x / y
    a, b, c, d = x.real, x.imag, y.real, y.imag
    r, s = d / c, c / d
    by_real = _complex((a + b * r) / (c + d * r), (b - a * r) / (c + d * r), x)
    by_imag = _complex((a * s + b) / (c * s + d), (b * s - a) / (c * s + d), x)
    return np.where(abs(c) >= abs(d), by_real, by_imag)


COMBINE = {
    "update": lambda x, y: y,
    "add": np.add,
    "sub": np.subtract,
    "mul": _mul,
    "div": _div,
    "min": lambda x, y: np.where((y < x) | (y != y), y, x),
    "max": lambda x, y: np.where((y > x) | (y != y), y, x),
}


def locate(coordinates, sizes, mode, from_end=False):
    """The place that an entry names, or None if it is dropped."""
    place = []
    for index, size in zip(coordinates, sizes, strict=False):
        if mode == "drop" and not 0 <= index < size:
            return None
        in_range = (-size if from_end else 0) <= index < size
        if size == 0 or (mode != "wrap" and not in_range):
            raise IndexError(index)
        place.append(index % size)
    return tuple(place)


def _entries(indices):
    for batch in itertools.product(*map(range, indices.shape[:-1])):
        yield batch, indices[batch].tolist()


def scatter(tensor, indices, updates, reduction, mode="raise", from_end=False):
    indices = _plain(indices).numpy()
    updates = updates.expand(indices.shape[:-1] + tensor.shape[indices.shape[-1] :])
    view = _bytes if reduction == "update" else numbers
    result, values = view(tensor), view(updates)
    # Every index is checked before any divisor.
    places = [(k, locate(entry, tensor.shape, mode, from_end)) for k, entry in _entries(indices)]
    with np.errstate(all="ignore"):
        for k, place in places:
            if place is not None:
                result[(*place, ...)] = COMBINE[reduction](result[(*place, ...)], values[(*k, ...)])
    if reduction == "update":
        return _from_bytes(result, tensor.dtype)
    return torch.from_numpy(result).to(tensor.dtype)


def gather(params, indices, batch_dims=0, mode="raise", fill_value=0, from_end=False):
    indices, source = _plain(indices).numpy(), _bytes(params)
    shape = (*indices.shape[:-1], *params.shape[batch_dims + indices.shape[-1] :])
    result = _bytes(torch.tensor(fill_value).to(params.dtype).expand(shape))
    for k, entry in _entries(indices):
        place = locate(entry, params.shape[batch_dims:], mode, from_end)
        if place is not None:
            result[k] = source[k[:batch_dims] + place]
    return _from_bytes(result, params.dtype)


def _row_coordinates(i):
    return torch.as_tensor(i).unsqueeze(-1)


def write_rows(x, i, v, reduction, dim=0, mode="raise"):
    if i is None:
        return scatter(x, torch.empty(0, dtype=torch.int64), v, reduction)
    indices = _row_coordinates(i)
    if indices.dim() == 2 and v.dim() > 0:
        v = v.movedim(dim, 0)
    return scatter(x.movedim(dim, 0), indices, v, reduction, mode, from_end=True).movedim(0, dim)


def read_rows(x, i, dim=0, mode="raise"):
    if i is None:
        return _plain(x)
    indices = _row_coordinates(i)
    rows = gather(x.movedim(dim, 0), indices, mode=mode, from_end=True)
    return rows.movedim(0, dim) if indices.dim() == 2 else rows


def select(cond, t, e):
    t, e = torch.broadcast_tensors(t, e)
    mask = _plain(cond).numpy().reshape(*cond.shape, *[1] * (t.dim() + 1 - cond.dim()))
    return _from_bytes(np.where(mask, _bytes(t), _bytes(e)), t.dtype)


def assert_same_bits(actual, expected, any_nan=False):
    """With `any_nan`, one NaN is as good as another, as it is after arithmetic."""
    assert actual.dtype == expected.dtype
    assert actual.shape == expected.shape
    actual, expected = _plain(actual), _plain(expected)
    if actual.is_complex() and any_nan:
        actual, expected = torch.view_as_real(actual), torch.view_as_real(expected)
    differ = (_bytes(actual) != _bytes(expected)).any(-1)
    if any_nan and actual.is_floating_point():
        differ = differ & ~(actual.isnan() & expected.isnan()).numpy()
    if differ.any():
        at = tuple(np.argwhere(differ)[0].tolist())
        raise AssertionError(f"{differ.sum()} differ; at {at}: {actual[at]}, not {expected[at]}")
