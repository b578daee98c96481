"""Find the release that made a job slow, and what to pin."""

__version__ = "0.1.0"
