"""Dataset discovery, splits, labels and synthetic images."""
