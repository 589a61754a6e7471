"""From texts to ids: the job's tokenizer, and the checks and counts that go with encoding."""
