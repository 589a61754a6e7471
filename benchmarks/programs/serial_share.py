"""The processor time of a job's launcher, and of the whole job, when its workers are processes: serial_share.py JOB.

A run of ten lines comes first, so that start-up, which does not grow with the corpus, is left out of the first figure.
"""

import json
import resource
import sys
import tempfile

from tokenmill_run import run_job


def seconds(who):
    usage = resource.getrusage(who)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run_job(sys.argv[1], [f"output.path={folder}", "input.limit=10", "runner.processes=1"])
    before = seconds(resource.RUSAGE_SELF)
    run_job(sys.argv[1])
    serial = seconds(resource.RUSAGE_SELF) - before
    print(json.dumps([serial, serial + seconds(resource.RUSAGE_CHILDREN)]))
