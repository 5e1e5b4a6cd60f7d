"""The consumer: route, join and fit."""
