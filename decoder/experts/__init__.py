"""The experts, which turn a whitened epoch into features, and how they are stacked into one ensemble.

Each kind of expert is one file here. `protocol` says what it must do.
"""
