"""What reading from buckets and from the Hub takes, beyond fsspec: patience, and fetching each byte once."""
