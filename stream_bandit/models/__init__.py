"""Turns counts into posteriors."""
