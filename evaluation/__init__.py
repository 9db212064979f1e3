"""The BSDS500 boundary benchmark: non-maximum suppression, thinning, matching and metrics."""
