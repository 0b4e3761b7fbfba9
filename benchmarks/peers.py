"""The workloads in JAX and TensorFlow, each at its best. Both are optional."""

import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.timing import Call
from benchmarks.workloads import Gather, Select, Workload, Write


@dataclass
class Contestant:
    call: Call
    # Makes the first call, on untouched data, and returns its result.
    first_result: Callable[[], Tensor]


def _array(tensor: Tensor, bfloat16: Any) -> Any:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(bfloat16).copy()
    return tensor.numpy().copy()


def _contestant(call: Call, result: Callable[[Any], Any] = lambda returned: returned) -> Contestant:
    return Contestant(call, lambda: torch.tensor(np.asarray(result(call())).astype(np.float32)))


def _jax(work: Workload) -> dict[str, Contestant]:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def put(tensor: Tensor) -> Any:
        return jnp.array(_array(tensor, jnp.bfloat16))

    def jitted(function: Any, *args: Any) -> Contestant:
        compiled = jax.jit(function)
        return _contestant(lambda: compiled(*args).block_until_ready())

    if isinstance(work, Select):
        return {"where": jitted(jnp.where, put(work.mask), put(work.x), put(work.other))}

    def at(x: Any, index: Any) -> Any:
        return x.at[tuple(index.T) if index.ndim == 2 else index]

    if isinstance(work, Gather):
        return {
            "get": jitted(
                lambda x, i: at(x, i).get(mode="promise_in_bounds"), put(work.x), put(work.index)
            )
        }

    def write(x: Any, index: Any, updates: Any) -> Any:
        if index.ndim == 0:
            return jax.lax.dynamic_update_index_in_dim(x, updates, index, work.dim)
        is_update = work.reduction == "update"
        method = getattr(at(x, index), "set" if is_update else work.reduction)
        return method(updates, mode="promise_in_bounds", unique_indices=is_update)

    def scatter(x: Any, index: Any, updates: Any) -> Any:
        """Spares the pass in which `at` makes negative indices positive."""
        indexed, is_update = tuple(range(work.depth)), work.reduction == "update"
        axes = jax.lax.ScatterDimensionNumbers(tuple(range(1, updates.ndim)), indexed, indexed)
        method = getattr(jax.lax, "scatter" if is_update else f"scatter_{work.reduction}")
        index = index.reshape(len(index), -1)
        return method(x, index, updates, axes, mode="promise_in_bounds", unique_indices=is_update)

    index, updates = put(torch.as_tensor(work.index)), put(work.updates)
    spellings = {"at": write} | ({"lax": scatter} if index.ndim else {})
    if not work.in_place:
        return {name: jitted(f, put(work.x), index, updates) for name, f in spellings.items()}

    def donating(function: Any) -> Contestant:
        state, compiled = [put(work.x)], jax.jit(function, donate_argnums=0)

        def step() -> Any:
            state[0] = compiled(state[0], index, updates).block_until_ready()
            return state[0]

        return _contestant(step)

    return {name: donating(function) for name, function in spellings.items()}


def _tensorflow_writes(work: Write, put: Callable[[Tensor], Any]) -> dict[str, Contestant]:
    import tensorflow as tf

    raw, name, updates = tf.raw_ops, work.reduction.capitalize(), put(work.updates)
    if isinstance(work.index, int):
        index = torch.tensor([[batch, work.index] for batch in range(len(work.x))])
    else:
        index = work.index
    coordinates = put(index.view(len(index), -1))
    if not work.in_place:
        x, rows = put(work.x), put(index.int())
        return {
            "TensorScatterUpdate": _contestant(
                lambda: raw.TensorScatterUpdate(tensor=x, indices=coordinates, updates=updates)
            ),
            "DeepCopy, InplaceUpdate": _contestant(
                lambda: raw.InplaceUpdate(x=raw.DeepCopy(x=x), i=rows, v=updates)
            ),
        }

    def on_variable(op: Any, handle: str, indices: Any) -> Contestant:
        variable = tf.Variable(put(work.x))
        arguments = {handle: variable.handle, "indices": indices, "updates": updates}
        return _contestant(lambda: op(**arguments), lambda _: variable.numpy())

    nd = f"ResourceScatterNd{name}"
    contestants = {nd: on_variable(getattr(raw, nd), "ref", coordinates)}
    if index.dim() == 1:
        op = f"ResourceScatter{name}"
        contestants[op] = on_variable(getattr(raw, op), "resource", put(index))
        if work.reduction != "max":
            x, rows, in_place = put(work.x), put(index.int()), getattr(raw, f"Inplace{name}")
            contestants[f"Inplace{name}"] = _contestant(lambda: in_place(x=x, i=rows, v=updates))
    return contestants


def _tensorflow(work: Workload) -> dict[str, Contestant]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    def put(tensor: Tensor) -> Any:
        return tf.constant(_array(tensor, tf.bfloat16.as_numpy_dtype))

    if isinstance(work, Write):
        return _tensorflow_writes(work, put)
    x, raw = put(work.x), tf.raw_ops
    if isinstance(work, Gather):
        index = put(work.index)
        return {"GatherNd": _contestant(lambda: raw.GatherNd(params=x, indices=index))}
    cond, mask, other = put(work.cond), put(work.mask), put(work.other)
    return {
        "Select": _contestant(lambda: raw.Select(condition=cond, x=x, y=other)),
        "SelectV2": _contestant(lambda: raw.SelectV2(condition=mask, t=x, e=other)),
    }


PEERS = {
    name: contestants
    for name, module, contestants in [
        ("JAX", "jax", _jax),
        ("TensorFlow", "tensorflow", _tensorflow),
    ]
    if importlib.util.find_spec(module)
}
