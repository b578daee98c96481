"""Makes the built-in sweep's files."""
