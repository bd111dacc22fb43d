"""Random access to the samples in tar shards. Nothing here imports torch."""
