"""Latency by percentile, and against load, as SVG on logarithmic axes."""

import html
import math
from typing import Callable, Iterator, Sequence

from .rows import P99, ROWS, Samples, median
from .tables import Results, short

Series = dict[str, list[tuple[float, float]]]

WIDTH, HEIGHT = 740, 360
LEFT, RIGHT, TOP, BOTTOM = 70, 580, 40, 310
# Okabe and Ito's palette, which people with colour blindness can tell apart.
COLOURS = {
    "PSSP": "#0072b2",
    "NATS": "#009e73",
    "JetStream": "#009e73",
    "synced JetStream": "#56b4e9",
    "Redis": "#d55e00",
    "Mosquitto": "#cc79a7",
    "other MQTT": "#e69f00",
    "bare relay": "#000000",
    "synced relay": "#999999",
    "plain append": "#000000",
}
PERCENTILES = ["0", "25", "50", "75", "90", "95", "98", "99", "99.5", "99.9"]


def text(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{html.escape(words)}</text>'


def line(points: Sequence[tuple[float, float]], colour: str, width: int) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def scale(low: float, high: float, start: int, end: int) -> Callable[[float], float]:
    return lambda value: start + (end - start) * math.log(value / low) / (math.log(high / low) or 1)


def round_numbers_around(low: float, high: float) -> list[float]:
    steps = [1] if high / low > 300 else [1, 2, 5]
    ticks = [step * 10.0**power for power in range(-2, 10) for step in steps]
    first = max(tick for tick in ticks if tick <= low)
    return [tick for tick in ticks if first <= tick <= min(tick for tick in ticks if tick >= high)]


def duration(microseconds: float) -> str:
    return f"{microseconds:g} µs" if microseconds < 1000 else f"{microseconds / 1000:g} ms"


def chart(title: str, x_title: str, x_ticks: dict[float, str], series: Series) -> str:
    latencies = [y for points in series.values() for _, y in points]
    y_ticks = round_numbers_around(min(latencies), max(latencies))
    x_of = scale(min(x_ticks), max(x_ticks), LEFT, RIGHT)
    y_of = scale(y_ticks[0], y_ticks[-1], BOTTOM, TOP)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" '
        f'font-size="13" role="img"><title>{html.escape(title)}</title>',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(LEFT, 22, title, "start", ' font-weight="bold"'),
        text((LEFT + RIGHT) / 2, BOTTOM + 40, x_title),
    ]
    for x, label in x_ticks.items():
        parts += [line([(x_of(x), TOP), (x_of(x), BOTTOM)], "#ddd", 1), text(x_of(x), BOTTOM + 18, label)]
    for y in y_ticks:
        parts += [line([(LEFT, y_of(y)), (RIGHT, y_of(y))], "#ddd", 1)]
        parts += [text(LEFT - 6, y_of(y) + 4, duration(y), "end")]
    for index, (name, points) in enumerate(series.items()):
        placed = [(x_of(x), y_of(y)) for x, y in points]
        legend_y = TOP + 10 + 22 * index
        parts += [line(placed, COLOURS[name], 2), text(RIGHT + 42, legend_y + 4, name, "start")]
        parts += [line([(RIGHT + 16, legend_y), (RIGHT + 36, legend_y)], COLOURS[name], 3)]
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{COLOURS[name]}"/>' for x, y in placed]
    return "\n".join([*parts, "</svg>\n"])


def by_percentile(samples: Samples) -> Series:
    series: Series = {}
    for name in filter(COLOURS.__contains__, samples):
        for percent in PERCENTILES:
            if value := median(samples, name, f"microseconds/{percent}"):
                series.setdefault(name, []).append((100 / (100 - float(percent)), value))
    return series


def by_load(samples: Samples) -> Series:
    """A rate that the server could not keep up is left out."""
    series: Series = {}
    for name in samples:
        server, _, rate = name.rpartition(" at ")
        if (value := median(samples, name, P99)) and median(samples, name, "unsent") == 0:
            series.setdefault(server, []).append((float(rate), value))
    return series


def draw(results: Results) -> Iterator[tuple[str, str]]:
    """Yields the names and the contents of files."""
    for row in ROWS:
        samples = results.get(row.work, {})
        name = row.key if row.key.startswith("fleet") else "-".join(row.work.lower().split()[:2])
        if row.key == "load" and (series := by_load(samples)):
            ticks = {x: short(x) for points in series.values() for x, _ in points}
            yield f"{name}-load.svg", chart(f"{row.work} (p99)", "messages a second", ticks, series)
        elif row.key.startswith(("latency", "fleet")) and (series := by_percentile(samples)):
            ticks = {1: "0", 2: "50", 10: "90", 100: "99", 1000: "99.9"}
            yield f"{name}-percentiles.svg", chart(row.work, "percentile", ticks, series)
