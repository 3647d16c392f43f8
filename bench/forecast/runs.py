"""One contender with one seed, in a process of its own, so that its peak memory is its own too."""

import logging
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from pkgutil import resolve_name
from typing import Any, NamedTuple

from bench.forecast.exam import Contender, Exam
from trustgtn_fast.answers.metrics import Scores
from trustgtn_fast.data import Ratings

# By name, so that a process loads only the libraries that its contender needs.
CONTENDERS = {
    "forecast": "bench.forecast.ours:Forecast",
    "trees": "bench.forecast.trees:Trees",
    "tgn": "bench.forecast.tgn:TGN",
    "rule": "bench.forecast.ours:Rule",
}


class Run(NamedTuple):
    scores: dict[str, Scores]  # by lead
    seconds: float
    peak_bytes: int  # of the whole process, through tuning, fitting and scoring
    note: str
    update_seconds: list[float]


def run_alone(
    name: str, train: Ratings, exam: Exam, seed: int, times_updates: bool, **settings: Any
) -> Run:
    # A spawned process would inherit this one's peak memory as its own.
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_run, name, train, exam, seed, times_updates, settings).result()


def _run(
    name: str, train: Ratings, exam: Exam, seed: int, times_updates: bool, settings: dict[str, Any]
) -> Run:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    contender: Contender = resolve_name(CONTENDERS[name])(train, seed, **settings)
    scores = exam.grade(contender.probabilities(exam.later, exam.questions))
    unit = 1 if sys.platform == "darwin" else 1024
    peak_bytes = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    update_seconds = contender.time_updates(exam.later) if times_updates else []
    return Run(scores, contender.seconds, peak_bytes, contender.note, update_seconds)
