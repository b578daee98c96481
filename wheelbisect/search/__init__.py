"""Statistics and search. Sees no process and no path, only a `Sampler`."""
