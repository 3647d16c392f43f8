"""The contenders' runs as Markdown."""

import numpy as np
from tabulate import tabulate

from bench.forecast.ours import UPDATE_SIZE
from bench.forecast.runs import Run
from trustgtn_fast.answers import metrics
from trustgtn_fast.answers.metrics import Scores

LABELS = {
    "forecast": "`forecast`",
    "trees": "boosted trees",
    "tgn": "TGN",
    "rule": "shares received so far",
}
LEADS = {"next": "next rating", "day": "a day ahead", "month": "30 days ahead", "frozen": "frozen"}


def report(title: str, runs: dict[str, list[Run]]) -> str:
    """Scores and times are means over a contender's runs, and the memory is their highest."""
    rows, notes = [], []
    for name, own in runs.items():
        scores = metrics.across([run.scores for run in own], np.mean)
        seconds = np.mean([run.seconds for run in own])
        peak = max(run.peak_bytes for run in own) / 2**30
        cells = [_cell(each) for each in scores.values()]
        rows.append([LABELS[name], *cells, f"{seconds:.1f} s", f"{peak:.2f} GiB"])
        notes += [f"- {LABELS[name]}: {run.note}." for run in own if run.note]
        if rounds := [each for run in own for each in run.update_seconds]:
            notes.append(
                f"- {LABELS[name]}: adding {UPDATE_SIZE} ratings and scoring {UPDATE_SIZE} pairs "
                f"takes {1000 * np.median(rounds):.1f} ms (the median of {len(rounds)} rounds; "
                f"the slowest took {1000 * max(rounds):.0f} ms)."
            )
    measure = "AUC (macro-F1)" if "auc" in scores["next"] else "log loss"
    header = [measure, *(LEADS[lead] for lead in scores), "time to fit", "peak memory"]
    table = tabulate(rows, header, "github", disable_numparse=True)
    return "\n\n".join([title, table, "\n".join(notes)]).rstrip()


def _cell(scores: Scores) -> str:
    if "auc" in scores:
        return f"{scores['auc']:.4f} ({scores['f1_macro']:.3f})"
    return f"{scores['log_loss']:.4f}"
