"""`cogstream bench`: ours beside the same pipeline from stock parts, in one run."""
