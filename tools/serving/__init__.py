"""`serve`: its loop, and the worker processes that make embeddings and pictures beside it."""
