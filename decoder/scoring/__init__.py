"""From whitened epochs to scores, pooled evidence and probabilities."""
