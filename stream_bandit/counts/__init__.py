"""Additive statistics by cell and time bucket: all that a model learns from."""
