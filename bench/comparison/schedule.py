"""Which runs are made, and in what order."""

from dataclasses import dataclass, replace
from typing import Collection, Iterator

from .rows import ROWS, Row, baseline_name
from .runs import Case
from .tables import Results


@dataclass(frozen=True)
class Choice:
    rows: Collection[str]
    servers: Collection[str]
    builds: Collection[str]  # Of the broker.
    rounds: int
    brief: bool  # Leave out the plots against load, and the peers that no target rests on.


def cases_of(row: Row, choice: Choice, is_repeat: bool) -> Iterator[Case]:
    # The synced relay shows what the disk allows, without which a target's figure cannot be read.
    judged = {"synced relay", *(name for target in row.targets for name in (target.ours, *target.others))}
    for case in row.cases:
        if case.server not in choice.servers or case.build not in choice.builds:
            continue
        is_needed = row.tabulated and (case.server == "PSSP" or case.name in judged)
        if (is_repeat and case.once) or (choice.brief and not is_needed):
            continue
        yield case
        # A baseline may be older than MQTT.
        is_comparable = (case.server, case.build) == ("PSSP", "ours") and not case.setup.mqtt
        if "baseline" in choice.builds and is_comparable and row.tabulated:
            yield replace(case, label=baseline_name(case.name), build="baseline")


def schedule(choice: Choice, done: Results) -> list[tuple[Row, Case]]:
    """A row's cases run back to back, in an order that moves on each round, so that drift hits all alike."""
    runs = []
    for number in range(choice.rounds):
        for row in (row for row in ROWS if row.key in choice.rows):
            samples = done.get(row.work, {})
            cases = list(cases_of(row, choice, is_repeat=number > 0))
            cases = [case for case in cases if len(samples.get(case.name, ())) <= number]
            first = number % max(len(cases), 1)
            runs += [(row, case) for case in cases[first:] + cases[:first]]
    return runs
