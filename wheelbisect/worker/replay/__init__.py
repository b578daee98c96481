"""Makes the calls of a calls file. Unlike the rest of the worker, this needs torch."""
