"""The workspace directory and its manifest."""
