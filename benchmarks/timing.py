"""Times contestants in turns, so that a change in the machine's mood touches all alike."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

Call = Callable[[], object]

_TURN_SECONDS = 0.02
# Long enough for the last contestant's idle threads to stop spinning.
_PAUSE_SECONDS = 0.01
_HOPELESS = 3.0


def _time(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def race(calls: Mapping[str, Call], rounds: int = 7) -> dict[str, float]:
    """The median seconds of one call of each contestant.

    Contestants named "team: spelling" compete for their team's place. After two rounds, a
    spelling three times slower than its team's best takes no more turns.
    """
    repeats, times = {}, {name: list[float]() for name in calls}
    for name, call in calls.items():
        call()
        repeats[name] = max(1, int(_TURN_SECONDS / _time(call, 1)))
    for round_number in range(rounds):
        for name, call in calls.items():
            rivals = [min(t) for other, t in times.items() if t and team(other) == team(name)]
            if round_number >= 2 and min(times[name]) > _HOPELESS * min(rivals):
                continue
            time.sleep(_PAUSE_SECONDS)
            if repeats[name] > 1:
                call()
            times[name].append(_time(call, repeats[name]))
    return {name: statistics.median(each) for name, each in times.items()}


@contextlib.contextmanager
def deterministic() -> Iterator[None]:
    settings: Any = torch.utils.deterministic
    torch.use_deterministic_algorithms(True)
    # That mode also fills each new tensor, which is no part of the kernels compared.
    fills, settings.fill_uninitialized_memory = settings.fill_uninitialized_memory, False
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
        settings.fill_uninitialized_memory = fills


def team(name: str) -> str:
    return name.partition(":")[0]


def best_of(times: Mapping[str, float], wanted: str) -> tuple[float, str]:
    """A team's best time, and the spelling that had it."""
    seconds, name = min((t, name) for name, t in times.items() if team(name) == wanted)
    return seconds, name.partition(": ")[2]


def show(seconds: float) -> str:
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def print_header(*titles: str) -> None:
    print()
    print_row(titles)
    print_row(["---"] * len(titles))


def print_row(cells: Iterable[str] | Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
