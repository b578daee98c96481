"""Each module compares two ways to do one thing, side by side."""
