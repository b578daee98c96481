"""Starts workers, and reads what they say."""
