"""A PiDiNet runtime with one ahead-of-time compiled Triton kernel for each block and each head."""
