"""The command, with or without the work for origins: origins.py with|without run JOB."""

import sys

import numpy as np

from tokenmill_beam.records.origins import PartOrigins
from tokenmill_beam.stages import documents
from tokenmill_run.cli.commands import main

if __name__ == "__main__":
    if sys.argv.pop(1) == "without":
        documents.content_hashes = lambda texts: np.ones(len(texts), np.int64)
        PartOrigins.table = lambda self: None
    main()
