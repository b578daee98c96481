"""What is learnt after the search, to help a reader weigh its result."""

from dataclasses import dataclass, field

from wheelbisect.model import CaseResult
from wheelbisect.result import Profile
from wheelbisect.search.state import Step


@dataclass
class FollowUp:
    profiles: dict[Step, Profile] = field(default_factory=dict)
    # Files of the job's making: each environment got its own, or they all read the same.
    hidden_files: list[str] = field(default_factory=list)
    shared_files: list[str] = field(default_factory=list)
    # These are keyed by case.
    uncompared: dict[str, str] = field(default_factory=dict)
    on_cpu: dict[str, list[CaseResult]] = field(default_factory=dict)
    gpu_busy: dict[str, float] = field(default_factory=dict)
