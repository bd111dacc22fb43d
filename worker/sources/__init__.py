"""What only the user's own rights reach: folders, buckets, and hosts that want a token."""
