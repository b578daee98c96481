"""One cached virtual environment for each set of wheels."""
