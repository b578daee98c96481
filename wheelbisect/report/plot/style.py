"""What the two kinds of plot share."""

import re
from collections.abc import Sequence

from matplotlib.axis import Axis

from wheelbisect.report import phrases

# Told apart with any colour vision.
WORSE, BETTER, SAME, OPEN = "#d55e00", "#0072b2", "#333333", "#8c8c8c"
_MOST_TICKS = 25
_LONGEST_LABEL = 70


def label(text: str) -> str:
    """SVG can hold no control character."""
    return phrases.clip(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), _LONGEST_LABEL)


def name_ticks(axis: Axis, versions: Sequence[str], slanted: bool = False) -> None:
    positions = range(0, len(versions), -(-len(versions) // _MOST_TICKS) or 1)
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axis.set_ticks(positions, [label(versions[at]) for at in positions], minor=False, **slant)
