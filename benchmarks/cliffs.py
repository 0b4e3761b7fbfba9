"""Away from the headline: backward passes, threads, index orders, layouts, sizes and copies."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

import torch_inplace as ti
from benchmarks.allocations import allocations
from benchmarks.headline import check_ours, measure
from benchmarks.timing import Call, best_of, print_header, print_row, race, show
from benchmarks.workloads import Gather, Select, Workload, Write, catalogue

Makers = Mapping[str, Callable[[], Workload]]
Result = TypeVar("Result")
_ROUNDS = 3


def _cell(times: Mapping[str, float]) -> str:
    return f"{show(times['ours'])} ({best_of(times, 'PyTorch')[0] / times['ours']:.1f}x)"


def _against_stock(work: Workload) -> str:
    return _cell(measure(work, peers=False, floor=False, rounds=_ROUNDS))


def _backward(work: Workload) -> str:
    """Every floating input takes a gradient. The forward pass is not timed."""
    other = {Write: "updates", Select: "other", Gather: "x"}[type(work)]
    leaves = {name: getattr(work, name).detach().requires_grad_() for name in ("x", other)}
    gradient = torch.randn_like(work.expected())

    def backward_of(spelling: str) -> Call:
        copy = replace(work, **leaves | {"x": leaves["x"].clone()})
        returned = (copy.stock()[spelling] if spelling else copy.ours())()
        result = copy.x if isinstance(copy, Write) and copy.in_place else returned
        assert isinstance(result, Tensor)
        result = result.view(gradient.shape)
        return lambda: torch.autograd.grad(result, [*leaves.values()], gradient, retain_graph=True)

    calls = {"ours": backward_of("")} | {
        f"PyTorch: {name}": backward_of(name) for name in work.stock()
    }
    for name, call in calls.items():
        # Stock PyTorch's 16-bit and tie rules differ, so this is a check for gross errors.
        torch.testing.assert_close(call(), calls["ours"](), rtol=0.02, atol=0.02, msg=name)
    return _cell(race(calls, _ROUNDS))


def _on_threads(count: int, call: Callable[[], Result]) -> Result:
    usual = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return call()
    finally:
        torch.set_num_threads(usual)


def _reordered(work: Workload) -> Iterator[str]:
    """With sorted indices, then with all of them equal."""
    if not isinstance(work, Write) or isinstance(work.index, int):
        yield from ("", "")
        return
    yield _against_stock(replace(work, index=work.index[work.rows().argsort()]))
    # With repeats, stock PyTorch's updates have no defined result to check.
    equal = replace(work, x=work.x.clone(), index=work.index[:1].expand_as(work.index).contiguous())
    check_ours(equal, equal.expected())
    calls = {"ours": equal.ours()} | {
        f"PyTorch: {name}": call for name, call in equal.stock().items()
    }
    yield _cell(race(calls, _ROUNDS))


def _relaid(work: Workload) -> Iterator[str]:
    """Along `dim=1` of the transposed problem, then into a transposed view."""
    if not isinstance(work, Write) or work.x.dim() != 2:
        yield from ("", "")
        return
    x = work.x.T.contiguous()
    along_dim_1 = replace(work, x=x, updates=work.updates.T.contiguous(), dim=1)
    yield "" if work.reduction == "max" else _against_stock(along_dim_1)
    yield _against_stock(replace(work, x=x.T))


def variations(workloads: Makers) -> None:
    titles = [
        "All threads",
        "One thread",
        "Backward",
        "Sorted",
        "All equal",
        "`dim=1`",
        "Transposed",
    ]
    print_header("Workload", *titles)
    for name, make in workloads.items():
        work = make()
        usual = partial(_against_stock, work)
        cells = [usual(), _on_threads(1, usual), _backward(work)]
        print_row([name, *cells, *_reordered(work), *_relaid(work)])


def threads(workloads: Makers) -> None:
    """Once threads outnumber cores, a time that stays level shows that the total work does."""
    counts = (2, 4, 16, 64)
    print_header("Workload", *(f"{count} threads" for count in counts))
    for name, make in workloads.items():
        work, cells = make(), []
        expected = work.expected()
        for count in counts:
            _on_threads(count, partial(check_ours, work, expected))
        for count in counts:
            times = _on_threads(count, partial(race, {"ours": work.ours()}))
            cells.append(show(times["ours"]))
        print_row([name, *cells])


def sizes(workloads: Makers) -> None:
    """The largest size is slow, so it races only the stock spelling that won before it."""
    scales = (0.1, 1, 10)
    print_header("Workload", *(f"Size x{s}" for s in scales), "Allocated at each size, MB")
    for name in workloads:
        cells, allocated, winner = [], [], None
        for scale in scales:
            work = catalogue(scale)[name]()
            only = winner if scale > 1 else None
            times = measure(work, peers=False, floor=False, rounds=_ROUNDS, spelling=only)
            winner = best_of(times, "PyTorch")[1]
            cells.append(_cell(times))
            allocated.append(f"{allocations(work.ours()).total / 1e6:.1f}")
        print_row([name, *cells, " / ".join(allocated)])


def widths(workloads: Makers, scale: float) -> None:
    print_header("Workload", "Width 3", "Width 40", "Width 96")
    for name in workloads:
        # A histogram has no width, and wide points need a smaller grid.
        if name != "histogram":
            size = scale / 4 if name in ("voxel add", "gather") else scale
            print_row([name, *(_against_stock(catalogue(size, w)[name]()) for w in (3, 40, 96))])


def small_calls() -> None:
    x, v = torch.zeros(16, 16), torch.ones(16)

    def ours() -> None:
        ti.alias_inplace_update(x, 3, v)

    def stock() -> None:
        x[3] = v

    print_header("Call", "16 KB", "1 MB", "64 MB")
    pairs: dict[str, tuple[Callable[[Tensor], object], Callable[[Tensor], object]]] = {
        "`deep_copy`": (ti.deep_copy, torch.clone),
        "`concat` of 4": (ti.concat, torch.cat),
        "`split` in 4": (
            lambda t: ti.split(t, [len(t) // 4] * 4),
            lambda t: torch.split_with_sizes_copy(t, [len(t) // 4] * 4),
        ),
    }
    for name, (our_copy, aten_copy) in pairs.items():
        cells = []
        for rows in (16, 1024, 65_536):
            whole = torch.randn(rows, 256)
            data = whole.chunk(4) if "concat" in name else whole
            torch.testing.assert_close(our_copy(data), aten_copy(data), rtol=0, atol=0)
            cells.append(
                _cell(race({"ours": partial(our_copy, data), "PyTorch": partial(aten_copy, data)}))
            )
        print_row([name, *cells])
    times = race({"ours": ours, "PyTorch": stock})
    print(f"\nOne row of 16 floats: {show(times['ours'])}; `x[3] = v`: {show(times['PyTorch'])}")
