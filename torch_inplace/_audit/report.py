"""What an audit has found."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch_inplace._audit.trials import Verdict


class Finding(NamedTuple):
    """An operator whose bits varied, at one line of the program."""

    operator: str
    varies_with: str  # "runs" or "threads"
    place: str  # "file:line", of the forward pass for a backward operator
    calls: int  # all those of that operator there, tried or not
    cure: str


@dataclass
class Site:
    """The calls of one operator at one place."""

    calls: int = 0
    tries: Counter[Any] = field(default_factory=Counter)  # by the inputs' shapes
    verdict: Verdict | None = None


class Report:
    """`findings` lists what varied. Printing it gives a table, with each row's cure."""

    def __init__(self) -> None:
        self._sites: dict[tuple[Any, str], Site] = defaultdict(Site)
        self._tried = 0
        self._untried: Counter[str] = Counter()

    @property
    def findings(self) -> list[Finding]:
        """Those that vary with runs come first, and are not listed for threads too."""
        found = [
            Finding(str(operator), site.verdict.varies_with, place, site.calls, site.verdict.cure)
            for (operator, place), site in list(self._sites.items())
            if site.verdict
        ]
        by_runs = [each for each in found if each.varies_with == "runs"]
        names = {each.operator for each in by_runs}
        return by_runs + [each for each in found if each.operator not in names]

    def __repr__(self) -> str:
        rows = [("operator", "varies with", "calls", "cure", "place")]
        rows += [(f.operator, f.varies_with, str(f.calls), f.cure, f.place) for f in self.findings]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        calls = sum(site.calls for site in list(self._sites.values()))
        untried = [f"{count} {kind}" for kind, count in self._untried.items()]
        return "\n".join(
            [
                *(table if rows[1:] else ["No call that was tried gave other bits."]),
                f"Tried {self._tried} of {calls} calls. A rare race may have gone unnoticed.",
                *([f"Among those not tried: {', '.join(untried)}."] if untried else []),
                "Not seen: other threads and processes, work outside PyTorch's operators, and",
                "compiled code, which ran eagerly.",
            ]
        )
