"""From files to records: finding them, planning tasks, and reading. Nothing here knows of a tokenizer or a filter."""
