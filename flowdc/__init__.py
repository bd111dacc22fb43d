"""Turn a manifest of URLs into training-ready tar shards."""
