"""The input: finding its files, planning tasks, and reading them into batches."""
