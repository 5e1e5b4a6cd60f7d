"""Matches clicks to impressions, as a pure function of one shuffle partition."""
