"""Stimulus orders, honest and not, as lists of runs of labels."""

import numpy as np

from cogstream.train.audit.design import Run


def as_runs(orders):
    return [Run(f"run{i}", np.arange(len(order)) * 0.5, list(map(str, order))) for i, order in enumerate(orders)]


def shuffled(rng, k, n):
    return rng.permutation(np.arange(n) % k)


def uneven(rng, k, n):
    return rng.choice(k, n, p=0.6 ** np.arange(k) / np.sum(0.6 ** np.arange(k)))


def per_repetition(rng, k, n):
    return np.concatenate([rng.permutation(k) for _ in range(n // k + 1)])


def oddball(rng, k, n):
    return np.concatenate([[0] * gap + [1] for gap in rng.integers(1 + k % 4, 8, n)])[:n]


def long_blocks(rng, k, n):
    return np.repeat(rng.permutation(k), max(4, n // k))


def short_blocks(rng, k, n):
    size = rng.integers(3, 9)
    return np.repeat(per_repetition(rng, k, n // size), size)


def drifting(rng, k, n):
    return (np.arange(n) * k // n)[np.argsort(np.arange(n) + rng.normal(0, n / 5, n))]


HONEST, BLOCKED = (shuffled, uneven, per_repetition, oddball), (long_blocks, short_blocks, drifting)


def draw(kinds, seed):
    rng = np.random.default_rng(seed)
    k, n, n_runs = rng.choice([2, 3, 5, 10, 40]), rng.integers(120, 300), rng.integers(1, 4)
    return as_runs([kinds[seed % len(kinds)](rng, k, n) for _ in range(n_runs)])


def things_training(rng, n_images=16540):
    """Four sessions, each a random half of the images, twice."""
    halves = [half for _ in range(2) for half in np.split(rng.permutation(n_images) + 1, 2)]
    return as_runs([[f"train/{image}" for image in rng.permutation(np.tile(half, 2))] for half in halves])
