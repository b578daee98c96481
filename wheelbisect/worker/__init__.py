"""Runs inside an environment under test: standard library only, Python 3.9 and later."""
