"""Draw a model's curves as SVG, with Matplotlib.

The SVG enters the page unescaped, so no text that comes from a user may be drawn here. What holds
such text is drawn by templates/drawings.html.
"""

from collections.abc import Callable, Mapping
from io import StringIO
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Curves = Mapping[str, NDArray[Any]]

_BLUE, _ORANGE, _GREY, _FAINT = "#2563c9", "#d9730d", "#667085", "#e7eaf0"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "joinfit",  # the same model gives the same page
    "font.size": 9,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5cbd6",
    "axes.labelcolor": _GREY,
    "grid.color": _FAINT,
    "lines.linewidth": 1.8,
    "legend.frameon": False,
    "text.color": _GREY,
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}


class Chart(NamedTuple):
    """A titled drawing."""

    title: str
    svg: Markup


def charts(curves: Curves, parameters: Mapping[str, Any]) -> list[Chart]:
    """Draw each curve that is present and has more than one point."""
    drawn = [(title, draw) for key, title, draw in _CHARTS if len(curves.get(key, ())) > 1]
    step = str(parameters.get("loss_step", "step"))
    return [Chart(title.format(step=step), _svg(draw, curves)) for title, draw in drawn]


def _svg(draw: Callable[["Axes", Curves], None], curves: Curves) -> Markup:
    from matplotlib import style  # a page with no curve is spared the import
    from matplotlib.figure import Figure

    text = StringIO()
    with style.context(["default", _STYLE]):
        figure = Figure((4.6, 3.1))
        draw(figure.add_axes((0.17, 0.14, 0.8, 0.8)), curves)
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=no_metadata, transparent=True)
    # Matplotlib's one style rule is for `*`, and would reach the notebook around it.
    head, _, rest = text.getvalue().partition("<style")
    return Markup(head[head.index("<svg") :] + rest.partition("</style>")[2])


def _draw_residuals(axes: "Axes", curves: Curves) -> None:
    predicted, mean, low, high = curves["residual_curve"].T
    band = "10th to 90th percentile"
    axes.fill_between(predicted, low, high, color=_BLUE, alpha=0.14, linewidth=0, label=band)
    axes.axhline(0, color=_GREY, linewidth=0.8, linestyle="--")
    axes.plot(predicted, mean, color=_BLUE, marker=".", label="mean")
    axes.set(xlabel="prediction", ylabel="label − prediction")
    axes.margins(y=0.25)  # room for the legend, outside the band
    axes.legend(loc="upper center", ncols=2)


def _draw_roc(axes: "Axes", curves: Curves) -> None:
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.8, linestyle="--", label="chance")
    axes.plot(*curves["roc_curve"].T, color=_BLUE, label="model")
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    axes.legend(loc="lower right")


def _draw_precision_recall(axes: "Axes", curves: Curves) -> None:
    axes.plot(*curves["pr_curve"].T, color=_BLUE)
    axes.set(xlabel="recall", ylabel="precision", ylim=(-0.05, 1.05))


def _draw_loss(axes: "Axes", curves: Curves) -> None:
    axes.plot(*curves["loss_curve"].T, color=_BLUE, label="training")
    if "held_out_loss_curve" in curves:
        axes.plot(*curves["held_out_loss_curve"].T, color=_ORANGE, label="held out")
        axes.legend()
    axes.set(ylabel="loss")
    axes.locator_params(axis="x", integer=True, nbins=6)


def _draw_penalty_search(axes: "Axes", curves: Curves) -> None:
    penalties, errors = curves["penalty_curve"].T
    powers, best = np.log10(penalties), errors.argmin()
    axes.plot(powers, 100 * (errors / max(errors[best], 1e-300) - 1), color=_BLUE, marker=".")
    axes.plot(powers[best], 0, "o", color=_ORANGE)
    axes.set_xticks(powers, [f"{penalty:.0e}".replace("e-0", "e-") for penalty in penalties])
    axes.set(xlabel="l2_reg", ylabel="squared error, % above the best")


def _draw_explained_variance(axes: "Axes", curves: Curves) -> None:
    shares = 100 * curves["explained_variance_ratio"]
    components = np.arange(len(shares)) + 1
    axes.bar(components, shares, color=_BLUE, label="by component")
    axes.plot(components, shares.cumsum(), color=_ORANGE, marker=".", label="cumulative")
    axes.set(xlabel="component", ylabel="% of the variance")
    axes.locator_params(axis="x", integer=True)
    axes.legend()


# The name of a curve among the arrays, the title of its chart, and what draws it.
_CHARTS = (
    ("residual_curve", "Residuals", _draw_residuals),
    ("roc_curve", "ROC curve", _draw_roc),
    ("pr_curve", "Precision and recall", _draw_precision_recall),
    ("loss_curve", "Loss by {step}", _draw_loss),
    ("penalty_curve", "Cross-validated error by penalty", _draw_penalty_search),
    ("explained_variance_ratio", "Variance explained", _draw_explained_variance),
)
