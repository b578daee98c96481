"""The result as a picture. Importing this loads matplotlib."""

import io

import matplotlib
from matplotlib.figure import Figure

from wheelbisect.report.overview import varied_axes
from wheelbisect.report.plot.heat_map import draw_heat_map
from wheelbisect.report.plot.ratios import draw_ratios
from wheelbisect.report.result import Result

_STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # a case's name may hold dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "wheelbisect",  # the same result gives the same bytes
}


def render_plot(result: Result, kind: str) -> bytes:
    """`kind` is png or svg."""
    picture = io.BytesIO()
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        figure = Figure(layout="constrained")
        (draw_heat_map if varied_axes(result)[1:] else draw_ratios)(figure, result)
        figure.savefig(
            picture, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else {}
        )
    return picture.getvalue()
