"""From options to a plan: which releases, which Python and torch, which wheels."""
