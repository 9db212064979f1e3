"""The Python API, the stages, their gates, the workspace and the report."""
