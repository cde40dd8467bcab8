"""The benchmarks' figures."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from benchmarks.harness import PAGES

Lines = Mapping[str, Sequence[tuple[float, float]]]


def draw(name: str, panels: Mapping[str, Lines], x_label: str, y_label: str, log_axis: str, ours: int = 1) -> None:
    """Write docs/benchmarks/`name`.png, with a panel for each title. The first lines are `ours`."""
    figure, axes = plt.subplots(1, len(panels), figsize=(5 * len(panels) + 2, 4.2), layout="constrained")
    for axis, (title, lines) in zip(axes, panels.items(), strict=True):
        for place, (label, points) in enumerate(lines.items()):
            style = {"marker": "osD^v<>PX*hp"[place], "markersize": 4, "linewidth": 1, "alpha": 0.85}
            bold = {"color": "dimgray" if place else "black", "linewidth": 2.2, "markersize": 6, "zorder": 3}
            axis.plot(*zip(*sorted(points), strict=True), label=label, **(style | bold if place < ours else style))
        axis.set(title=title, xlabel=x_label, ylabel=y_label, **{f"{log_axis}scale": "log"})
        scaled = getattr(axis, f"{log_axis}axis")
        scaled.set_major_locator(LogLocator(subs=(1, 2, 5)))
        scaled.set_major_formatter(ScalarFormatter())
        scaled.set_minor_formatter(NullFormatter())
        if log_axis == "x":
            axis.set_xticks([48, 64, 96, 128, 192])
        axis.grid(alpha=0.3)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(PAGES / f"{name}.png", dpi=110)
