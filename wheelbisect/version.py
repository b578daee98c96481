"""Apart from `__init__`, so that any layer may import it."""

__version__ = "0.2.0"
TOOL = f"wheelbisect {__version__}"
