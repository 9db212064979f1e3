"""Accuracy gates, their budgets and the release status."""
