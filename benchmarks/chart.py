"""Draw docs/images/speed.png from the first table of docs/performance.md."""

from itertools import dropwhile, takewhile
from pathlib import Path

from matplotlib.figure import Figure

docs = Path(__file__).parents[1] / "docs"
lines = dropwhile(lambda line: not line.startswith("|"), (docs / "performance.md").read_text("utf-8").splitlines())
header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in takewhile(bool, lines))
rows = [dict(zip(header, row, strict=True)) for row in rows if not row[0].startswith("*")]

figure = Figure(figsize=(9, 3.8), layout="constrained")
for axes, step in zip(figure.subplots(1, 2, sharey=True), ("Fit", "Predict"), strict=True):
    ratios = [float(row[f"{step} ratio"]) for row in rows]
    bars = axes.barh([row["Workload"] for row in rows], [ratio - 1 for ratio in ratios], left=1, color="#2a6fb0")
    axes.bar_label(bars, [f"{ratio:g}×" for ratio in ratios], padding=3)
    axes.set(xscale="log", xlim=(1, 250), ylim=(len(rows) - 0.4, -0.6), title=f"{step}: times as fast as the best peer")
    axes.set_xticks([1, 10, 100], ["1×", "10×", "100×"])
    axes.spines[["top", "right"]].set_visible(False)
figure.savefig(docs / "images" / "speed.png", dpi=110)
