"""From evidence to a result, and from a result to text."""
