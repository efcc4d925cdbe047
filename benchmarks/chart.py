"""Draw the ratios that `python -m benchmarks --json` wrote: RESULTS PICTURE."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def draw(rows):
    figure = Figure(figsize=(10, 1 + 0.28 * len(rows)), layout="constrained")
    axes, names = (
        figure.subplots(),
        [row["case"].replace("^3", "³").replace("^4", "⁴") for row in rows],
    )
    ratios, targets = ([row[key] for row in rows] for key in ("ratio", "target"))
    axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color="#4878a8", label="measured")
    axes.plot(targets, names, "k|", markersize=13, markeredgewidth=2, label="target")
    for name, ratio, target in zip(names, ratios, targets, strict=True):
        axes.text(
            1.08 * max(ratio, target, 1),
            name,
            f"{ratio:.2g}×" if ratio < 10 else f"{ratio:.0f}×",
            va="center",
        )
    axes.set(
        xscale="log",
        xlim=(min(1, min(ratios) / 1.5), 2 * max(ratios)),
        xlabel="times faster than the fastest peer",
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    axes.margins(y=0.01)
    axes.legend(loc="lower right", frameon=False)
    return figure


if __name__ == "__main__":
    results = json.loads(Path(sys.argv[1]).read_text())
    draw([row for row in results if not row["case"].startswith("real")]).savefig(
        sys.argv[2], dpi=110
    )
