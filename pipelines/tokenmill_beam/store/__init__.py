"""The output folder: its manifest, ledger, checkpoints and shards."""
