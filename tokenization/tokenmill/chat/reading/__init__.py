"""From the forms in which data sets hold conversations to a `Conversation`."""
