"""Structured pruning with least-squares reconstruction."""
