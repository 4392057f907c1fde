"""One bar for each target against Hudi: how many times less we need, beside the target."""

import matplotlib as mpl
from matplotlib.figure import Figure as Canvas

from benchmarks.bench import CPU, HUDI, WALL


def draw(comparisons, file):
    bars = [
        (f"{comparison.title} ({'CPU' if figure.name == CPU else 'wall time'})", figure)
        for comparison in comparisons
        for figure in comparison.figures
        if comparison.rival == HUDI and figure.target and figure.name in (CPU, WALL)
    ]
    labels, figures = zip(*sorted(bars, key=lambda bar: bar[1].ratio), strict=True)
    canvas = Canvas((9, 1.2 + 0.36 * len(bars)), layout="constrained")
    axes = canvas.subplots()
    axes.barh(labels, [figure.ratio for figure in figures], color="#7fb0d8")
    axes.scatter([figure.target for figure in figures], labels, marker="|", s=220, color="black", label="Target")
    for label, figure in zip(labels, figures, strict=True):
        axes.text(max(figure.ratio, figure.target) * 1.06, label, f"{figure.ratio:.1f}x", va="center")
    axes.set(xscale="log", xlim=(1, 2 * max(figure.ratio for figure in figures)))
    axes.set_xlabel(f"{HUDI} on Spark over Laketender (log scale)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        canvas.savefig(file, metadata={"Date": None} if file.suffix == ".svg" else None)
