"""The commands that add columns to a dataset: `annotate` and `recheck`."""
