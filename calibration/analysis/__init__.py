"""Activation statistics, calibrators and sensitivity analysis."""
