"""The results as a table and as a chart."""

from __future__ import annotations

from dataclasses import dataclass, field

# By whether it is a loss, and whether the data are synthetic:
COLOURS = {(False, False): "#3274a1", (False, True): "#a9bccb", (True, False): "#c8553d", (True, True): "#e3b0a4"}


@dataclass
class Result:
    work: str
    seconds: float
    peers: dict[str, float]
    target: float | None = None
    headline: str | None = None  # its label in the chart
    notes: list[str] = field(default_factory=list)

    @property
    def is_synthetic(self) -> bool:
        return "(synthetic)" in (self.headline or "")

    @property
    def best(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers[self.best] / self.seconds


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def table(results: list[Result]) -> str:
    lines = ["| Work | gdcore | Fastest peer | Ratio | Target | Notes |", "|---|---|---|---|---|---|"]
    for result in results:
        target = ""
        if result.target is not None:
            target = f"{result.target:.2g}" + ("" if result.ratio >= result.target else " (missed)")
        others = [f"{name} {duration(took)}" for name, took in result.peers.items() if name != result.best]
        peer = f"{result.best} {duration(result.peers[result.best])}"
        cells = result.work, duration(result.seconds), peer, f"{result.ratio:.3g}", target
        lines.append(f"| {' | '.join(cells)} | {'; '.join(others + result.notes)} |")
    return "\n".join(lines)


def draw(results: list[Result], path: str) -> None:
    from matplotlib.figure import Figure

    results = sorted(results, key=lambda result: (not result.is_synthetic, result.ratio))
    figure = Figure(figsize=(8, 0.23 * len(results) + 0.6), layout="constrained")
    ax = figure.subplots()
    colours = [COLOURS[r.ratio < 1, r.is_synthetic] for r in results]
    ax.barh([r.headline for r in results], [r.ratio - 1 for r in results], left=1, color=colours)
    for place, r in enumerate(results):
        ratio = f"{r.ratio:.0f}" if r.ratio >= 10 else f"{r.ratio:.2g}"
        peer = r.best.split(" (")[0].split(" -")[0]  # without its gap and its options
        ax.text(1.04 * max(r.ratio, 1), place, f"{ratio}x {peer}", va="center", fontsize=8)
    ax.margins(y=0.01)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlabel="times as fast as the fastest peer tried, at equal accuracy")
    ratios = [result.ratio for result in results]
    low, high = min(0.9, 0.8 * min(ratios)), 4 * max(ratios)
    ax.set_xlim(low, high)
    ticks = [tick for tick in (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200) if low < tick < high]
    ax.set_xticks(ticks, map(str, ticks))
    ax.tick_params(labelsize=9)
    ax.minorticks_off()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
