"""What the fuzz tests share. FUZZ_ROUNDS=100 makes a long run, and FUZZ_SEED another one."""

import os

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1))
SEED = os.environ.get("FUZZ_SEED", "0")


def mutated(rng, data, marks=b'"\\{}[],:;\n\r \t0-e.u\x00\xff\xc3\xf0'):
    data = bytearray(data)
    for _ in range(rng.randrange(4)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.randrange(3)] = rng.choice([b"", bytes([rng.choice(marks)]), data[at // 2 : at // 2 + 5]])
    return bytes(data)
