"""One partition in, one shard out."""
