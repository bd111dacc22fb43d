"""Random transforms that depend on the batch alone, and not on the rank's or worker's history."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds `random`, numpy and torch, and afterwards gives the model its random numbers back."""
    python, numpy, tensors = random.getstate(), np.random.get_state(False), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(tensors)
