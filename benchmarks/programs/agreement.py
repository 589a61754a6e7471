"""Compare the outcome of each record with datatrove's: agreement.py OUR_OUTPUT ITS_OUTPUT."""

import json
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq


def records_in(folder, pattern):
    return (json.loads(line) for file in folder.glob(pattern) for line in file.read_bytes().splitlines())


if __name__ == "__main__":
    our_folder, their_folder = map(Path, sys.argv[1:])
    ours = {one["id"]: ("kept", one["text"]) for one in pq.read_table(our_folder / "train").to_pylist()}
    for one in pq.read_table(our_folder / "removed.parquet").to_pylist():
        ours[one["id"]] = (one["reason"].removeprefix("rules."), None)
    theirs = {one["id"]: ("kept", one["text"]) for one in records_in(their_folder, "kept/*")}
    theirs |= {one["id"]: (one["metadata"]["filter_reason"], None) for one in records_in(their_folder, "removed-*/*")}
    differing = {id_: (ours[id_][0], theirs[id_][0]) for id_ in ours if ours[id_] != theirs[id_]}
    print(
        json.dumps({"texts": len(ours), "differing": differing, "outcomes": Counter(one for one, _ in ours.values())})
    )
