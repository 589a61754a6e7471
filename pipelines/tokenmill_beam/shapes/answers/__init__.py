"""The shapes of post-training. Their records are texts, or messages that a chat template prints."""
