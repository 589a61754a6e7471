"""From documents to shards: encode, check, lay out and write."""
