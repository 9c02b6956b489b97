"""A comparison as one HTML page, with no scripts and no other files."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterable
from functools import partial
from html import escape
from io import BytesIO

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from widemargin import __version__
from widemargin.report import charts
from widemargin.report.results import Results
from widemargin.runtime.text import printable, quoted

# Text stays text in the pictures, so the browser's fonts draw every script. The salt makes the page reproducible.
_DRAWING = {
    "svg.fonttype": "none",
    "svg.hashsalt": "widemargin",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
}
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 62rem; margin: 0 auto;
       padding: 1rem 1rem 3rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; line-height: 1.25; margin-bottom: .25rem; }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .25rem; }
p { margin: .4rem 0; }
.quiet { color: #555; font-size: .92rem; }
.verdict { background: #eaf3f9; border-left: 4px solid #0072b2; padding: .7rem 1rem; margin: 1rem 0; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: .92rem; font-variant-numeric: tabular-nums; }
th, td { padding: .4rem .6rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #ddd; }
tr > :first-child { text-align: left; position: sticky; left: 0; background: #fff; }
thead th { border-bottom: 2px solid #222; }
.row { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 24rem), 1fr)); gap: 1rem 2rem; }
.row.small { grid-template-columns: repeat(auto-fill, minmax(min(100%, 17rem), 1fr)); }
figure { margin: .5rem 0 0; }
figcaption { font-weight: 600; text-align: center; }
img { display: block; width: 100%; max-width: 30rem; margin: auto; }
.small img { max-width: 19rem; }
@media print { figure { break-inside: avoid; } }
"""


def render(result: Results, title: str) -> str:
    with matplotlib.style.context(["default", _DRAWING]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        sections = [_summary(result), _curves(result), _confusions(result), _tuning(result), _importance(result)]
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
{_tag("title", title)}
<style>{_STYLE}</style>
</head>
<body>
{_tag("h1", title)}
{"".join(sections)}
<footer>{_tag("h2", "Method")}{_quiet(_method(result))}</footer>
</body>
</html>
"""


def _summary(result: Results) -> str:
    headings, *lines = result.table()
    head = "".join(_tag("th", heading, ' scope="col"') for heading in headings)
    rows = [_tag("th", name, ' scope="row"') + "".join(_tag("td", cell) for cell in cells) for name, *cells in lines]
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    table = f'<div class="scroll" tabindex="0"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    verdict = _tag("p", result.verdict, ' class="verdict"')
    return _quiet(result.design) + verdict + table + "".join(map(_quiet, [result.KEY, *result.notes]))


def _curves(result: Results) -> str:
    def draw(prefix: str, ax: Axes) -> None:
        means = {
            name: (result.scores(name, f"{prefix}curve").mean(axis=0), result.scores(name, f"{prefix}auc").mean())
            for name in result.trials
        }
        charts.draw_roc(means, ax)

    which = "Each class is taken against the rest, and the curves are averaged over classes and folds."
    if len(result.classes) == 2:
        which = f"The positive class is {quoted(str(result.classes[1]))}. The curves are averaged over the folds."
    figures = [
        _figure(name, partial(draw, prefix), 4.4, 4.3) for name, prefix in (("Training", "training_"), ("Held out", ""))
    ]
    return _section("ROC curves", f"{which} A model that does far better in training is overfitting.", figures)


def _confusions(result: Results) -> str:
    few = len(result.classes) <= 4
    side = 3.0 if few else 4.6
    figures = [
        _figure(name, partial(charts.draw_confusion, result.confusion(name), result.classes), side, side - 0.2)
        for name in result.ranking
    ]
    text = "Each row of the data is counted once, when held out. Darker cells hold more of their true class."
    return _section("Confusion matrices", text, figures, "row small" if few else "row")


def _tuning(result: Results) -> str:
    chosen = {name: result.parameters(name) for name in result.trials}
    lines = [
        f"{name}: {', '.join(f'{key} = {value:g}' for key, value in values.items())}."
        for name, values in chosen.items()
        if values
    ]
    heat = _figure(f"RBF SVM: inner {result.measure}", lambda ax: charts.heat_map(result.search, ax=ax), 4.8, 3.7)
    best, gamma = result.best_svm, chosen[result.best_svm].get("gamma")
    figures = [
        _figure(f"{best}: margin and support vectors", lambda ax: charts.effect_of_C(result.path, ax=ax)),
        _figure(f"{best}: error", lambda ax: charts.error_curves(result.path, ax=ax)),
    ]
    text = "A small C allows a wide margin that rests on many rows; a large C follows the training rows more closely."
    text += f" Here gamma is {gamma:g}." if gamma else ""
    text += " The margin is that of the closest pair of classes." * (len(result.classes) > 2)
    tuning = f"The outlined cell is best on average. The folds chose these most often. {' '.join(lines)}"
    return _section("C and gamma", tuning, [heat]) + _section("The effect of C", text, figures)


def _importance(result: Results) -> str:
    names, falls = list(result.importances), np.array(list(result.importances.values()))
    top = min(len(names), 20)
    figure = _figure(
        f"{result.best_svm}: held-out {result.measure}",
        lambda ax: charts.importance(names, falls, top=top, ax=ax),
        height=0.8 + 0.22 * top,
    )
    text = (
        "How far the best SVM's score falls when one column is shuffled, with the standard deviation over the folds. "
        "Columns that carry the same information cover for each other, and each then looks less important."
    )
    return _section("Which columns matter", text + f" These are the top {top}." * (top < len(names)), [figure])


def _method(result: Results) -> str:
    return (
        "Every model had the same stratified folds. Imputation, encoding and scaling were learned from each fold's "
        f"training rows, which were split again to tune the SVMs and logistic regression for {result.measure}. "
        "The polynomial kernel is cubic. Intervals and paired t tests use Nadeau and Bengio's correction, and p has "
        f"Holm's adjustment. They take the rows to be independent. Made by widemargin {__version__}."
    )


def _tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>{escape(printable(text))}</{name}>"


def _quiet(text: str) -> str:
    return _tag("p", text, ' class="quiet"') + "\n"


def _section(heading: str, text: str, figures: Iterable[str], layout: str = "row") -> str:
    return f'<section>{_tag("h2", heading)}{_quiet(text)}<div class="{layout}">{"".join(figures)}</div></section>\n'


def _figure(caption: str, draw: Callable[[Axes], object], width: float = 4.8, height: float = 3.3) -> str:
    figure, svg = Figure((width, height), layout="compressed"), BytesIO()
    draw(figure.subplots())
    figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None})
    image = f'<img alt="{escape(caption)}" src="data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}">'
    return f"<figure>{_tag('figcaption', caption)}{image}</figure>\n"
