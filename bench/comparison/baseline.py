"""Our build against another build of the broker, figure by figure."""

import math
import statistics
from dataclasses import dataclass
from typing import Callable, Sequence

from .rows import HIGHEST, HIGHEST_COST, P50, P99, RATE, WRITTEN, baseline_name, kib, values
from .tables import Results, measured_rows, short, spread, table, whole

# Medians that are closer than this count as the same.
TOLERANCE = 0.05
# In standard deviations of Mann and Whitney's U. Three runs of each reach it if they do not overlap.
SIGNIFICANT = 1.9
ENOUGH_RUNS = 3


@dataclass(frozen=True)
class Figure:
    wording: str
    path: str
    show: Callable[[float], str] = whole
    more_is_better: bool = False


THROUGHPUT = [
    Figure("deliveries a second", RATE, short, more_is_better=True),
    Figure("bytes written for each", WRITTEN),
]
OTHERS = [
    Figure("p50, µs", P50),
    Figure("p99, µs", P99),
    Figure("highest rate", HIGHEST, short, more_is_better=True),
    Figure("server CPU, ns each", HIGHEST_COST),
    Figure("p99 without, µs", "without/99"),
    Figure("p99 during, µs", "during/99"),
    Figure("commands lost", "lost"),
    Figure("seconds to reconnect", "secondsToConnect"),
    Figure("RSS each at QoS 1", "serverBytesPerConnection", kib),
    Figure("RSS each at QoS 0", "liveBytesPerConnection", kib),
    Figure("idle CPU", "pingingServerCpu", "{:.2%}".format),
]


def verdict(ours: Sequence[float], theirs: Sequence[float], more_is_better: bool) -> str:
    middle, their_middle = statistics.median(ours), statistics.median(theirs)
    if math.isclose(middle, their_middle, rel_tol=TOLERANCE):
        return "same"
    word = "better" if (middle > their_middle) == more_is_better else "**worse**"
    if min(len(ours), len(theirs)) < ENOUGH_RUNS:
        return f"{word}, in too few runs to be sure"
    pairs = len(ours) * len(theirs)
    higher = sum((own > other) + (own == other) / 2 for own in ours for other in theirs)
    deviation = math.sqrt(pairs * (len(ours) + len(theirs) + 1) / 12)
    return word if abs(higher - pairs / 2) >= SIGNIFICANT * deviation else "within the noise"


def markdown(results: Results) -> str:
    lines = []
    for row, samples in measured_rows(results):
        for name in (case.name for case in row.cases if case.server == "PSSP"):
            is_paced = bool(values(samples, name, P50))
            for figure in OTHERS if is_paced else THROUGHPUT + OTHERS:
                ours, theirs = (values(samples, who, figure.path) for who in (name, baseline_name(name)))
                if not ours or not theirs:
                    continue
                their_middle = statistics.median(theirs)
                lines.append(
                    [
                        row.work + name.removeprefix("PSSP"),
                        figure.wording,
                        spread(ours, figure.show),
                        spread(theirs, figure.show),
                        f"{statistics.median(ours) / their_middle:.2f} ×" if their_middle else "",
                        verdict(ours, theirs, figure.more_is_better),
                    ]
                )
    return table(["Work", "Figure", "This build", "Baseline", "Ratio", "Verdict"], lines)
