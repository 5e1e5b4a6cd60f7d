"""Kafka: clients, topics and offsets."""
