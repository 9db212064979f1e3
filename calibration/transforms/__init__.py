"""Graph transforms for INT8 and FP16."""
