"""Batches for any number of ranks, in an order that a checkpoint can resume."""

from flowdc.lazy import require_extra

require_extra("loaders", "torch")
