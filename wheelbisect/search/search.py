"""The search, for `grid` and `bisect` alike: they differ in which cells are anchors."""

from wheelbisect.model import OutOfTimeError, Question
from wheelbisect.progress import Progress
from wheelbisect.search.anchors import place_anchors
from wheelbisect.search.blame import assign_blame
from wheelbisect.search.state import Sampler, SearchState
from wheelbisect.search.survey import survey


def search(question: Question, sampler: Sampler, progress: Progress) -> SearchState:
    """Returns what is known also when the budget runs out or the user interrupts."""
    state = SearchState(question, sampler, progress)
    try:
        place_anchors(state)
        if state.evidence[state.baseline].passed:
            survey(state)
            assign_blame(state)
    except OutOfTimeError:
        state.stopped = "budget"
    except KeyboardInterrupt:
        state.stopped = "interrupted"
    return state
