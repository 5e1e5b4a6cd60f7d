"""Models that choose by context: linear, and a mixture of linear rewards. docs/context.md has the maths."""
