"""The dataset on disk, as docs/dataset-format.md describes it."""
