"""Fills a folder with all the wheels that a run needs, for a host with no network."""
