"""The advice as one HTML page, with no script and nothing to fetch."""

import io
from html import escape
from itertools import product

from vecpress.advisor.advice import COLUMNS, COMPARISON_COLUMNS, Advice, Option
from vecpress.extras import requires_extra
from vecpress.units import format_bytes

with requires_extra("plot"):
    from matplotlib import rc_context
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.text import Text
    from matplotlib.ticker import FuncFormatter
    from matplotlib.transforms import Bbox

OURS, OTHERS, THEIRS = "#0b62a4", "#5b6770", "#c2570c"
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2428; background: #fff; max-width: 58rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem }
pre { background: #eef3f7; padding: .75rem 1rem; white-space: pre-wrap; user-select: all }
figure, .wide { margin: 1.5rem 0; overflow-x: auto }
svg { width: 100%; min-width: 36rem; height: auto }
table { border-collapse: collapse; width: 100%; white-space: nowrap; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .75rem; text-align: right; border-bottom: 1px solid #dde3e8 }
th:first-child, td:first-child { text-align: left }
.chosen { background: #e1eefa; font-weight: 600 }
.note { color: #4a555d; font-size: .9rem }
"""


def render(advice: Advice) -> str:
    rows = "\n".join(
        f"<tr{' class=chosen' * (option is advice.choice)}>{_cells('td', option.cells)}</tr>"
        for option in advice.options
    )
    steps = "\n".join(
        f"<p>{escape(sentence)}</p>" + f"<pre>{escape(code)}</pre>" * bool(code)
        for sentence, code in advice.steps[::-1]
    )
    comparison = "\n".join(f"<tr>{_cells('td', row)}</tr>" for row in advice.comparison)
    rival = f"<p>{escape(advice.rival)}</p>" if advice.rival else ""
    notes = "\n".join(f'<p class="note">{escape(note)}</p>' for note in advice.notes)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>vecpress advice for {escape(advice.source)}</title>
<style>{STYLE}</style>
<h1>Which codec to choose</h1>
{steps}
<div class="wide"><table>
<thead><tr>{_cells("th", COMPARISON_COLUMNS)}</tr></thead>
<tbody>
{comparison}
</tbody>
</table></div>
{rival}
<p>{escape(advice.summary)}</p>
<figure role="img" aria-label="Recall against bytes on disk. The table below has the same figures.">
{_chart(advice)}
</figure>
<div class="wide"><table>
<thead><tr>{_cells("th", COLUMNS)}</tr></thead>
<tbody>
{rows}
</tbody>
</table></div>
{notes}
</html>
"""


def _cells(tag: str, cells: tuple[str, ...]) -> str:
    return "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)


def _chart(advice: Advice) -> str:
    trellis = [option for option in advice.options if option.name.startswith("trellis")]
    own = [option for option in advice.options if option.codec is None]
    others = [option for option in advice.options if option not in trellis + own]
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    axes = figure.subplots()
    for options, label, colour, style in (
        (trellis, "trellis, by bytes a vector", OURS, "o-"),
        (others, "other codecs", OTHERS, "s"),
        (own, "the database's own", THEIRS, "^"),
    ):
        if options:
            axes.plot(*zip(*map(_point, options), strict=True), style, color=colour, label=label)
    if advice.choice:
        axes.plot(*_point(advice.choice), "o", markersize=15, fillstyle="none", color="black", label="chosen")
    if advice.goal.recall is not None:
        axes.axhline(advice.goal.recall, color="black", linewidth=0.8, linestyle=":", label="recall asked for")
    if advice.goal.budget:
        axes.axvline(advice.goal.budget, color="black", linewidth=0.8, linestyle="--", label="budget")
    if now := advice.present.disk_bytes:
        axes.axvline(now, color=OTHERS, linewidth=0.8, label="the source now")
    axes.margins(0.1)
    axes.set(xlim=(0, None), xlabel="whole store on disk", ylabel="recall@10")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: format_bytes(size)))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8ecef")
    axes.legend(loc="lower right", frameon=False)
    figure.draw_without_rendering()
    labels = [(it, str(it.code_size or it.name.partition(":")[2]), OURS) for it in trellis] + [
        (it, it.name, OTHERS) for it in others
    ]
    _label(axes, labels + [(it, it.name.partition(" ")[2], THEIRS) for it in own])
    picture = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "vecpress"}):
        figure.savefig(picture, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return picture.getvalue()[picture.getvalue().index("<svg") :]


def _point(option: Option) -> tuple[int, float]:
    return option.disk_bytes, option.recall


def _label(axes: Axes, labels: list[tuple[Option, str, str]]) -> None:
    """Put each label at the nearest spot where it is inside the axes, and covers no point and no other label."""
    points = [axes.transData.transform(_point(option)) for option, _, _ in labels]
    frame, taken = axes.get_window_extent(), list[Bbox]()
    for option, text, colour in labels:
        leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 4}
        label = axes.annotate(
            text, _point(option), (0, 0), textcoords="offset points", color=colour, fontsize=9, arrowprops=leader
        )
        label.set_in_layout(False)
        for rise, shift in product((7, -15, 19, -27, -39, -51, -63), (-7, 7)):
            label.set(position=(shift, rise), horizontalalignment="left" if shift > 0 else "right")
            label.get_window_extent()  # moves the text, whose own box is then taken without the leader
            box = Text.get_window_extent(label).padded(2)
            inside = frame.count_contains(box.corners()) == 4
            if inside and not box.count_overlaps(taken) and not box.padded(2).count_contains(points):
                break
        taken.append(box)
