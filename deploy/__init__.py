"""Inference runtimes, engine building and benchmarking. No module here imports torch."""

from edgekit.deploy.detector import EdgeDetector

__all__ = ["EdgeDetector"]
