"""How the GPU benchmark checks and times a call. On the CPU it only shows that the code runs."""

import re
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

import torch_inplace as ti
from benchmarks.gpu_workloads import Function, Workload

Call = Callable[[], object]

_BATCH_MICROSECONDS = 3000
_REPLAYED_CALLS = 100


def result_of(function: Function, arguments: Sequence[Any]) -> Tensor:
    return function(arguments[0].clone(), *arguments[1:])


def same_bits(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a.flatten().view(torch.uint8), b.to(a.device).flatten().view(torch.uint8))


def check(work: Workload) -> None:
    """Raises unless our result has the CPU's bits, and each stock spelling's to rounding."""
    ours = result_of(work.ours, work.our_arguments)
    on_cpu = [a.to("cpu") if isinstance(a, (Tensor, ti.Groups)) else a for a in work.arguments]
    if "rounded" not in work.tags and not same_bits(ours, result_of(work.ours, on_cpu)):
        raise AssertionError(f"{work.name}: the bits are not the CPU's")
    # Stock sums of 16-bit values round at each step, so they are checked in float32.
    wide = [a.float() if getattr(a, "dtype", 0) == torch.bfloat16 else a for a in work.arguments]
    tolerance = {torch.bfloat16: 1e-2, torch.float32: 1e-4}.get(ours.dtype, 0)
    for stock in work.stock:
        theirs = result_of(stock, wide).double()
        if not (ours - theirs).norm() <= tolerance * theirs.norm():
            raise AssertionError(f"{work.name}: stock PyTorch has another result")


def _batch(call: Call, calls: int, device: torch.device) -> float:
    if device.type == "cpu":
        began = time.perf_counter()
        call()
        return 1e6 * (time.perf_counter() - began)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        call()
    end.record()
    end.synchronize()
    return 1000 * start.elapsed_time(end) / calls


def microseconds(call: Call, device: torch.device, replayed: bool = False) -> float:
    """The median time of a call among others, in eager mode or replayed in a graph."""
    call()
    if replayed and device.type == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(_REPLAYED_CALLS):
                call()
        return microseconds(graph.replay, device) / _REPLAYED_CALLS
    once = _batch(call, 1, device)
    if once > 10 * _BATCH_MICROSECONDS or device.type == "cpu":
        return once
    calls = int(_BATCH_MICROSECONDS / once) + 1
    return statistics.median(_batch(call, calls, device) for _ in range(7))


def our_microseconds(work: Workload, device: torch.device) -> float:
    return microseconds(partial(work.ours, *work.our_arguments), device, "cache" in work.tags)


def stock_microseconds(work: Workload, device: torch.device, replayed: bool = False) -> float:
    return min(microseconds(partial(f, *work.arguments), device, replayed) for f in work.stock)


def short_name(kernel: str) -> str:
    """Our struct's name and its job's, or else the function's."""
    bare = re.sub(r"^void |(\w+|\(anonymous namespace\))::", "", kernel)
    ours = re.match(r"run_(?:apart|together)<[^,]*, (?:(Reduce\w*Groups<\w+)|(\w+))", bare)
    if ours:
        return ours[2] or f"{ours[1]}>"
    return re.split(r" ?[<(]", bare)[0]


def kernel_microseconds(call: Call, device: torch.device, calls: int = 3) -> dict[str, float]:
    """The time that one call spends in each kernel, in the order of their first launches."""
    on_gpu = device.type == "cuda"
    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as trace:
        for _ in range(calls):
            call()
        torch.get_device_module(device).synchronize()
    times: Counter[str] = Counter()
    for event in sorted(trace.events(), key=lambda event: event.time_range.start):
        if event.device_type.name == device.type.upper():
            times[short_name(event.name)] += event.time_range.elapsed_us() / calls
    return times
