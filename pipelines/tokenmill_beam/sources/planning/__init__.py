"""What is learned of a corpus before it is read: its sources, its fields and their types, and what has changed."""
