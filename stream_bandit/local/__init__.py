"""Real servers on this machine, for `demo`, `dev`, tests and benchmarks."""
