"""A user's own logs, one row per impression: reading them, and judging policies on them."""
