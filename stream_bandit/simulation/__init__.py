"""Runs the product's own fit and decision code in made-up worlds, beside baselines."""
