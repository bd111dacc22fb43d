"""Writing a shard: its tar and journal as rows end, then its ledger and summary."""
