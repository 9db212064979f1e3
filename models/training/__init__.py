"""Supervised training and distillation."""
