"""The results as Markdown."""

import statistics
from typing import Any, Callable, Iterable, Sequence

from .rows import COST, HIGHEST, HIGHEST_COST, P50, P99, RATE, ROWS, WRITTEN, Row, Samples, median, values

Results = dict[str, Samples]  # By the row's `work`.


def short(number: float) -> str:
    """Three significant digits."""
    for size, suffix in ((1e6, " M"), (1e3, " k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def whole(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def spread(found: Sequence[float], show: Callable[[float], str]) -> str:
    if not found:
        return ""
    middle = show(statistics.median(found))
    return middle if len(found) == 1 else f"{middle} ({show(min(found))} to {show(max(found))})"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in rows]
    top = ["| " + " | ".join(heading) + " |", "|---" * len(heading) + "|"]
    return "\n".join(top + lines) if lines else ""


def measured_rows(results: Results) -> list[tuple[Row, Samples]]:
    return [(row, results[row.work]) for row in ROWS if row.work in results and row.tabulated]


def verdicts(results: Results) -> str:
    lines = []
    for row, samples in measured_rows(results):
        for target in row.targets:
            measured = target.measured(samples)
            work = row.work if target is row.targets[0] else ""
            if measured is None:
                was_run = target.ours in samples and (not target.others or samples.keys() & target.others)
                lines.append([work, target.wording, "", "**a run failed**" if was_run else "not run"])
            else:
                verdict = "met" if target.is_met(measured) else "**missed**"
                lines.append([work, target.wording, target.show(measured), verdict])
    return table(["Work", "Target", "Measured", "Verdict"], lines)


def details(results: Results, heading: Sequence[str], cells: Callable[[Samples, str], list[str]]) -> str:
    """`cells` gives nothing for a case that belongs in another table."""
    lines = []
    for row, samples in measured_rows(results):
        found = [[case.name, *figures] for case in row.cases if (figures := cells(samples, case.name))]
        lines += [[row.work if index == 0 else "", *line] for index, line in enumerate(found)]
    return table(["Work", "Server", *heading], lines)


def is_about_latency(samples: Samples) -> bool:
    return any("unsent" in report for reports in samples.values() for report in reports)


def throughput(samples: Samples, name: str) -> list[str]:
    if is_about_latency(samples) or not values(samples, name, RATE):
        return []
    limits = [report["bottleneck"] for report in samples[name] if "bottleneck" in report]
    costs = values(samples, name, COST)
    return [
        spread(values(samples, name, RATE), short),
        whole(statistics.median(costs)) if costs else "",
        statistics.mode(limits) if limits else "",
    ]


def latency(samples: Samples, name: str) -> list[str]:
    if not is_about_latency(samples) or not values(samples, name, P50) or values(samples, name, HIGHEST):
        return []
    shares = (median(samples, name, figure) for figure in ("serverCpu", "stolenCpu"))
    return [
        *(spread(values(samples, name, figure), whole) for figure in (P50, P99)),
        *("" if share is None else f"{share:.1%}" for share in shares),
    ]


def fleet(samples: Samples, name: str) -> list[str]:
    if not values(samples, name, HIGHEST):
        return []
    limits = [report["limitedBy"] for report in samples[name] if "limitedBy" in report]
    # Messages that were never sent are in no percentile.
    behind = "over " if any(values(samples, name, "unsent")) else ""
    return [
        *(behind + spread(values(samples, name, figure), whole) for figure in (P50, P99)),
        whole(statistics.median(values(samples, name, "lagMicroseconds"))),
        spread(values(samples, name, HIGHEST), short),
        spread(values(samples, name, HIGHEST_COST), whole),
        statistics.mode(limits) if limits else "",
    ]


def bystander(samples: Samples, name: str) -> list[str]:
    if not values(samples, name, "slowdown"):
        return []
    paths = ("without/99", "during/99", "during/100")
    return [spread(values(samples, name, figure), whole) for figure in paths]


def written(samples: Samples, name: str) -> list[str]:
    if not values(samples, name, WRITTEN):
        return []
    return [spread(values(samples, name, figure), whole) for figure in (WRITTEN, "deviceWrittenPerByte")]


def machine(facts: dict[str, Any]) -> str:
    vaes = {True: " with AVX-512 VAES", False: " without AVX-512 VAES", None: ""}[facts.get("vaes")]
    return (
        f"Measured on {facts['cpus']} CPUs of {facts['processor']}{vaes}, Linux {facts['kernel']} and "
        f"{facts['fileSystem']}, with {', '.join(facts['versions'])}."
    )


def failures(results: Results) -> list[str]:
    return [
        f"- {work}, {name}: {report['error']}"
        for work, samples in results.items()
        for name, reports in samples.items()
        for report in reports
        if "error" in report
    ]


def figures(results: Results) -> list[str]:
    at_rate = ["p50 at 10,000/s, µs", "p99, µs", "Generator's lag, µs"]
    return [
        details(results, [*at_rate, "Highest rate", "Server CPU there, ns each", "Bottleneck"], fleet),
        details(results, ["Deliveries a second", "Server CPU, ns each", "Bottleneck"], throughput),
        details(results, ["p50, µs", "p99, µs", "Server CPU", "CPU stolen"], latency),
        details(results, ["p99 without, µs", "p99 during, µs", "Longest during, µs"], bystander),
        details(results, ["Bytes written for each, by the server", "To the device"], written),
    ]
