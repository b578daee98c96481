"""Adapters, which a worker loads like a workload file. Each defines a `Suite`."""
