"""Command implementations: call the pipeline and print the result."""
