"""The decision service: HTTP in front, snapshots in memory."""
