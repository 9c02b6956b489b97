"""What the plots share: colours, new axes, and keeping users' text as text."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.legend import Legend

from widemargin.runtime.text import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart, with a darker yellow and three more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b", "#7f7f7f", "#9a9a00")
INK, FAINT = "#222222", "#999999"

# Matplotlib would otherwise read "$5 to $10" as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def shown(value: object, longest: int = 32) -> str:
    """A name or label on one line, with its control characters spelled out, and cut in the middle if it is long."""
    text = printable(str(value))
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-((longest - 1) // 2) :]}"


def all_shown(values: Sequence[object], longest: int) -> list[str]:
    """Several names, cut less if that is what it takes to tell them apart."""
    names = [shown(value, longest) for value in values]
    return names if len(set(names)) == len(names) else [shown(value, 3 * longest) for value in values]


def axes(ax: Axes | None) -> Axes:
    """The axes given, or those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # It is imported only here, since it may start a window system.

    return pyplot.subplots(layout="compressed")[1]


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]], **options: Any) -> Legend:
    """A legend of literal text. It is set afterwards, as Matplotlib may hide a label that begins with "_"."""
    box = ax.legend([handle for handle, _ in entries], ["-"] * len(entries), fontsize="small", **options)
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set(text=label, **LITERAL)
    return box


def unframe(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
