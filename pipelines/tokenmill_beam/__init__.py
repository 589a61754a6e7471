"""The job: its schema, reading, Beam transforms, shards and the manifest."""
