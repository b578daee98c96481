"""Whether this machine can run a job, and if not, why. Nothing here uses the network."""
