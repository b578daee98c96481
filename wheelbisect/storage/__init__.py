"""What the cache holds, and how to give its space back."""
