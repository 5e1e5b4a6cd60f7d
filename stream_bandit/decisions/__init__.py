"""Turns posteriors into decisions with exact propensities."""
