"""The output folder: its manifest, ledger, card and shards, and what a run may do to it."""
