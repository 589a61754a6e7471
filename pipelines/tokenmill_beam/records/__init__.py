"""Batches of documents: the element that flows from stage to stage, and how records become one."""
