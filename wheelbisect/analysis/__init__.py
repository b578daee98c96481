"""From evidence to a result: findings, verdict and pins. Reaches no index, process or GPU."""
