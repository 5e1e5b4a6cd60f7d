"""Chooses ads online, from impressions and clicks that are counted exactly once."""
