"""Errors, file and image I/O, ONNX utilities, caching and progress reporting."""
