"""The search, for `grid` and `bisect` alike: they differ in which cells are anchors."""

from wheelbisect.progress import Progress
from wheelbisect.search.blame import assign_blame
from wheelbisect.search.inquiry import Inquiry
from wheelbisect.search.layout import place_anchors
from wheelbisect.search.model import OutOfTimeError, Question, Sampler
from wheelbisect.search.survey import survey


def search(question: Question, sampler: Sampler, progress: Progress) -> Inquiry:
    """Returns what is known also when the budget runs out or the user interrupts."""
    inquiry = Inquiry(question, sampler, progress)
    try:
        place_anchors(inquiry)
        if inquiry.evidence[inquiry.baseline].passed:
            survey(inquiry)
            assign_blame(inquiry)
    except OutOfTimeError:
        inquiry.stopped = "budget"
    except KeyboardInterrupt:
        inquiry.stopped = "interrupted"
    return inquiry
