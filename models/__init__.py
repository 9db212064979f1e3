"""PiDiNet, its checkpoints, pruning, training and export. The only package that imports torch."""
