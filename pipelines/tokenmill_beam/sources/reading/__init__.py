"""From a task to batches of documents: blocks, their records, and where each record stands and goes."""
