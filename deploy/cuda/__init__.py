"""CUDA streams, buffers and graphs."""
