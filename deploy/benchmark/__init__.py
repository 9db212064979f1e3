"""Latency, throughput and power measurement."""
