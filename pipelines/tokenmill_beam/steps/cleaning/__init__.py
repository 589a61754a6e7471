"""Taking records out: by filters, as copies of earlier ones, or for what they share with an evaluation set."""
