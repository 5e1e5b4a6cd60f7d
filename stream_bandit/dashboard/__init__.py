"""The web pages that show experiments and the pipeline, and the routes that feed them."""
