"""Takes blocks as Slurm jobs."""
