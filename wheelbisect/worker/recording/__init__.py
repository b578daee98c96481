"""Counts a torch job's calls into cuDNN and cuBLAS for `record`, in each of its processes."""
