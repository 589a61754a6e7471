import pyarrow as pa
import pytest

from tokenmill.errors import SettingError
from tokenmill_beam.records.content_hashes import content_hashes

TEXTS = [f"Record {number}{' and more' * (number % 9)}" for number in range(300)]
PACKED = {"layout": {"kind": "packed", "length": 16}, "output": {"shuffle_seed": 1, "splits": {"test": 0.2}}}
DROPPING = {"layout": {"length": 30, "overflow": "drop"}, "output": {}}


@pytest.mark.parametrize("earlier", [PACKED, DROPPING, {"layout": "records", "output": {"format": "jsonl"}}])
def test_what_has_a_row_in_an_earlier_output_goes(mill, earlier):
    mill.write(TEXTS[:200])
    mill.run(**earlier | {"clean": {"min_chars": 12}, "output": earlier["output"] | {"path": "old", "shard_size": 999}})
    mill.write(TEXTS[100:])
    mill.write(TEXTS[100:110], "test.jsonl")
    manifest = mill.run(
        input={"path": {"train": "corpus/a.jsonl", "test": "corpus/test.jsonl"}},
        clean={"not_in": "old"},
        output={"shard_size": 999},
    )
    held = {text for text in TEXTS[:200] if len(text) >= 12}
    if earlier is DROPPING:
        held = {text for text in held if len(mill.expected([text])[0]) <= 30}
    assert 20 < len(held & set(TEXTS[100:])) < 100
    assert mill.texts() == [text for text in TEXTS[100:] if text not in held]
    assert mill.texts("test") == TEXTS[100:110]
    assert manifest.job["clean"]["not_in"] == ["old"]


def test_an_earlier_output_must_be_there_and_stay_the_same(mill):
    mill.write(["a", "b"])
    with pytest.raises(SettingError, match=r"clean.not_in: .* not a finished"):
        mill.run(clean={"not_in": "old"})
    mill.run(input={"limit": 1}, output={"path": "old"})
    mill.run(clean={"not_in": "old"})
    mill.run(overwrite=True, output={"path": "old"})
    with pytest.raises(SettingError, match=r"the outputs of clean\.not_in"):
        mill.run(clean={"not_in": "old"})


def plain_hash(content):
    def mix(value):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            value = (value ^ value >> shift) * factor % 2**64
        return value ^ value >> 31

    whole = len(content) // 8 * 8
    words = [int.from_bytes(content[at : at + 8], "little") for at in range(0, whole, 8)]
    state = mix((len(content) + 1) * 0x9E3779B97F4A7C15 % 2**64)
    if in_lanes := len(words) // 4 * 4:
        lanes = [state, *(mix(state + lane) for lane in (1, 2, 3))]
        for place, word in enumerate(words[:in_lanes]):
            lanes[place % 4] = mix(lanes[place % 4] ^ word)
        state = 0
        for lane in lanes:
            state = mix(state ^ lane)
    for word in words[in_lanes:]:
        state = mix(state ^ word)
    return mix(state ^ int.from_bytes(content[whole:], "big"))


def test_the_stored_hash_stays_what_it_is():
    texts = [("aé水" * 30)[:size] for size in range(70)]
    found = content_hashes(pa.array(["before", *texts])[1:]).view("uint64").tolist()
    assert found == [plain_hash(text.encode()) for text in texts]
