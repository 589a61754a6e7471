"""What lies around the data in a file: compression and archives."""
