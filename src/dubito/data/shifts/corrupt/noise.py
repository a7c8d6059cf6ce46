"""Noise, independent for each pixel and channel."""

import numpy as np
from numpy.random import Generator


def gaussian(x: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    return x + rng.normal(0, sigma, x.shape)


def speckle(x: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    return x + x * rng.normal(0, sigma, x.shape)


def shot(x: np.ndarray, rng: Generator, photons: float) -> np.ndarray:
    return rng.poisson(photons * x) / photons


def impulse(x: np.ndarray, rng: Generator, share: float) -> np.ndarray:
    draws = rng.random(x.shape)
    return np.where(draws < share, draws < share / 2, x)
