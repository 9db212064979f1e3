"""Inference on image files, videos and cameras."""
