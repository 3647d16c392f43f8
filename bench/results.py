"""What a run records, and the ratios that follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bench.contenders import OURS, is_baseline, is_compiled


@dataclass(frozen=True)
class Result:
    suite: str
    case: str
    title: str
    edges: int | None
    contender: str
    seconds: float | None = None  # the median
    peak: int | None = None  # bytes above the idle process
    total: int | None = None  # the peak of the whole process
    need: int | None = None  # estimated bytes, where it would not fit and was not run
    disturbed: bool = False  # other processes took the cores while it was timed
    result_bytes: int | None = None  # the part of `peak` that the output and gradients take


@dataclass
class Row:
    """One case's results, by contender."""

    suite: str
    case: str
    title: str
    edges: int | None
    results: dict[str, Result] = field(default_factory=dict)

    @property
    def ours(self) -> list[Result]:
        return [self.results[name] for name in OURS if name in self.results]

    @property
    def baselines(self) -> list[Result]:
        return [result for name, result in self.results.items() if is_baseline(name)]

    @property
    def lacks_compiled(self) -> bool:
        """Whether a compiled baseline exists for such a case, but none was timed."""
        timed = [result.contender for result in self.baselines if result.seconds]
        return "csr" in self.results and not any(map(is_compiled, timed))

    def best(self, measure: str) -> Result | None:
        """The baseline with the least `seconds` or `peak`."""
        measured = [result for result in self.baselines if getattr(result, measure)]
        return min(measured, key=lambda result: getattr(result, measure), default=None)


def by_case(results: Iterable[Result]) -> list[Row]:
    """A later result of the same case and contender takes the place of an earlier one."""
    rows: dict[tuple[str, str], Row] = {}
    for result in results:
        empty = Row(result.suite, result.case, result.title, result.edges)
        rows.setdefault((result.suite, result.title), empty).results[result.contender] = result
    return list(rows.values())
