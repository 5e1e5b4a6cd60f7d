"""What the counts say: reports, verdicts, gains and daily totals."""
