"""Starts workers, takes samples and checks what they loaded."""
