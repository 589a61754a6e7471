"""An upper bound on the fill rate of any packing that cuts only overlong documents, at multiples of the length.

fill_bound.py CORPUS TOKENIZER LENGTH. It is Martello and Toth's bound for bin packing: segments over half a row
need a row each, and of the others, those of at least some size k only fit beside the ones that leave k free.
"""

import sys
from pathlib import Path

import numpy as np

import tokenmill
from peers import texts_of
from tokenmill.kernels.spans import strings

if __name__ == "__main__":
    tokenizer, length = tokenmill.load_tokenizer(sys.argv[2]), int(sys.argv[3])
    files = sorted(Path(sys.argv[1]).iterdir())
    sizes = np.concatenate([tokenizer.engine.encode(strings(texts_of(file))).lengths + 1 for file in files])
    rests = sizes % length
    large, small = rests[2 * rests > length], rests[2 * rests <= length]
    beyond = max(small[small >= k].sum() - (length - large[large <= length - k]).sum() for k in range(length // 2 + 1))
    rows = (sizes // length).sum() + len(large) + max(0, -(-beyond // length))
    print(sizes.sum() / (rows * length))
