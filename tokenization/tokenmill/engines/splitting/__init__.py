"""A byte-level pre-tokenizer, compiled: from its patterns to tables that one kernel runs, and to its safe cuts."""
