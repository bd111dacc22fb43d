"""Read manifests, partition them, run the partitions on an engine, and report."""
