"""TensorRT engine building and engine metadata."""
