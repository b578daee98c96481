"""Records the calls that a job makes into its packages. Such a process is never timed."""
