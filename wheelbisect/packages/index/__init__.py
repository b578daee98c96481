"""Reads package indexes and find-links locations."""
