"""What operators and campaign owners do to a running system."""
