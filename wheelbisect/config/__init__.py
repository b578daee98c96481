"""From flags, matrix files and keywords to a checked `Config`. Nothing here uses the network."""
