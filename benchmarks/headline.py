"""The 14 workloads against every peer."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.peers import PEERS, Contestant
from benchmarks.timing import Call, best_of, print_header, print_row, race, show
from benchmarks.workloads import Workload, Write


@dataclass
class Row:
    name: str
    in_place: bool
    against_stock: float
    against_deterministic: float
    against_fastest: float


def _in_torch(work: Workload, call: Call) -> Contestant:
    def first_result() -> Tensor:
        before = work.x.clone()
        returned = call()
        result = work.x if isinstance(work, Write) and work.in_place else returned
        assert isinstance(result, Tensor)
        result = result.clone()
        work.x.copy_(before)
        return result

    return Contestant(call, first_result)


def _check_peer(name: str, work: Workload, result: Tensor, expected: Tensor) -> None:
    """A peer may add in any order, and may round every 16-bit sum, which ruins its hot rows."""
    result, tolerance = result.reshape(expected.shape), 1e-2
    if torch.equal(result, expected):
        return
    if isinstance(work, Write) and expected.dtype == torch.bfloat16:
        cool = work.rows().bincount(minlength=expected.shape[work.dim]) <= 8
        result, expected = (t.movedim(work.dim, 0)[cool] for t in (result, expected))
        tolerance = 0.25
    if not torch.allclose(result.float(), expected.float(), rtol=1e-3, atol=tolerance):
        raise AssertionError(f"{name} gave a wrong result")


def _deterministically(call: Call) -> None:
    torch._C._set_deterministic_algorithms(True)  # whose public form takes longer than a small call
    try:
        call()
    finally:
        torch._C._set_deterministic_algorithms(False)


def check_ours(work: Workload, expected: Tensor) -> None:
    if not torch.equal(_in_torch(work, work.ours()).first_result(), expected):
        raise AssertionError("our result is not the plain loop's")


def measure(
    work: Workload,
    peers: bool = True,
    floor: bool = True,
    rounds: int = 7,
    spelling: str | None = None,
    deterministic: bool = False,
) -> dict[str, float]:
    """Checks each contestant's result, ours bit for bit, and then races them."""
    expected = work.expected()
    check_ours(work, expected)
    stock = {name: call for name, call in work.stock().items() if spelling in (None, name)}
    rivals = {f"PyTorch: {name}": _in_torch(work, call) for name, call in stock.items()}
    for peer, contestants in PEERS.items() if peers else ():
        rivals |= {f"{peer}: {name}": rival for name, rival in contestants(work).items()}
    for name, rival in rivals.items():
        _check_peer(name, work, rival.first_result(), expected)
    calls = {"ours": work.ours()} | {name: rival.call for name, rival in rivals.items()}
    if deterministic:
        calls |= {
            f"deterministic: {name}": partial(_deterministically, call)
            for name, call in stock.items()
        }
    before = work.x.clone()
    times = race(calls | ({"floor": work.floor()} if floor else {}), rounds)
    work.x.copy_(before)
    return times


def copy_bandwidth() -> float:
    """The bytes that a copy far larger than the caches reads and writes in a second."""
    source, target = torch.ones(2**26), torch.ones(2**26)
    return 2 * source.nbytes / race({"copy": lambda: target.copy_(source)})["copy"]


def run(workloads: Mapping[str, Callable[[], Workload]], peers: bool) -> list[Row]:
    others = list(PEERS) if peers else []
    # That mode also fills each new tensor, which is no part of the kernels compared.
    torch.utils.deterministic.fill_uninitialized_memory = False
    bandwidth = copy_bandwidth()
    print(f"A copy moves {bandwidth / 1e9:.1f} GB/s")
    print_header(
        "Workload",
        "Ours",
        "Floor",
        "Of a copy's rate",
        "PyTorch",
        *others,
        "vs PyTorch",
        "vs deterministic",
        "vs fastest",
    )
    rows = []
    for name, make in workloads.items():
        torch.manual_seed(0)
        work = make()
        times = measure(work, peers, deterministic=True)
        ours, (stock, spelling) = times["ours"], best_of(times, "PyTorch")
        ordered, *rest = (best_of(times, team)[0] for team in ["deterministic", *others])
        ratios = stock / ours, ordered / ours, min([stock, ordered, *rest]) / ours
        rows.append(Row(name, isinstance(work, Write) and work.in_place, *ratios))
        seconds = [
            show(ours),
            show(times["floor"]),
            f"{work.unavoidable_bytes() / ours / bandwidth:.0%}",
            f"{show(stock)} `{spelling}`",
            *map(show, rest),
        ]
        print_row([name, *seconds, *(f"{ratio:.2f}x" for ratio in ratios)])
    for title, kinds in [("in place", [True]), ("allocating", [False]), ("all", [True, False])]:
        if chosen := [row for row in rows if row.in_place in kinds]:
            columns = zip(*(astuple(row)[2:] for row in chosen), strict=True)
            means = [f"**{statistics.geometric_mean(column):.2f}x**" for column in columns]
            print_row([f"**mean, {title}**", *[""] * (4 + len(others)), *means])
    return rows


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5.5), layout="constrained")
    axes, places = figure.subplots(), torch.arange(len(rows)).numpy()
    for shift, label, ratios in [
        (-0.2, "against stock PyTorch", [row.against_stock for row in rows]),
        (0.2, "against the fastest peer", [row.against_fastest for row in rows]),
    ]:
        axes.bar_label(
            axes.barh(places + shift, ratios, 0.4, label=label), fmt="%.1f", padding=2, size=8
        )
    axes.set_yticks(places, [row.name for row in rows])
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("times as fast")
    axes.legend()
    figure.savefig(path, dpi=90, metadata={"Software": None})
