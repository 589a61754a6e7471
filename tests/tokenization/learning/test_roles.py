import json

import pytest

from tokenmill import load_tokenizer
from tokenmill.learning.subwords.recipe import blank_files


def save_trained(folder, tokens):
    for name, content in blank_files("bpe", tokens, None, is_nfc=False).items():
        (folder / name).write_bytes(content)


def roles(folder):
    tokenizer = load_tokenizer(folder)
    ids = {role: getattr(tokenizer, f"{role}_id") for role in ("pad", "unk", "bos", "eos")}
    return {role: id_ for role, id_ in ids.items() if id_ is not None}


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ("<|file_sep|> <|chunk|> <|endoftext|>", {"eos": 2}),
        ("<|im_start|> <|im_end|> <|fim_pad|> <|endoftext|>", {"eos": 3}),
        ("<|im_start|> <|im_end|>", {"eos": 1}),
        ("<|start_header_id|> <|end_header_id|> <|eot_id|> <|begin_of_text|> <|end_of_text|>", {"bos": 3, "eos": 4}),
        ("<|end|> <|start|> <|startoftext|> <|endoftext|>", {"bos": 2, "eos": 3}),
        ("<|pad|> <|end|>", {"pad": 0, "eos": 1}),
        ("[PAD] [UNK] [CLS] [SEP] [MASK]", {"pad": 0, "unk": 1, "bos": 2, "eos": 3}),
        ("[SEP] [CLS] [BOS] [EOS]", {"bos": 2, "eos": 3}),
        ("<s> <pad> </s> <unk>", {"bos": 0, "pad": 1, "eos": 2, "unk": 3}),
        ("<end_of_turn> <start_of_turn> <eos> <bos>", {"eos": 2, "bos": 3}),
        ("<｜begin▁of▁sentence｜> <｜end▁of▁sentence｜> <｜▁pad▁｜>", {"bos": 0, "eos": 1, "pad": 2}),
        ("<pad_token> <|unknown|>", {"pad": 0, "unk": 1}),
        ("<|gender|> <|restart|> <|scratchpad|> <|videos|>", {}),
        ("<|document|>", {"eos": 0}),
        ("<|pad|>", {"pad": 0}),
    ],
)
def test_a_special_token_takes_a_role_by_its_whole_name(tmp_path, tokens, expected):
    save_trained(tmp_path, tokens.split())
    assert roles(tmp_path) == expected


def test_a_stored_vocabulary_has_the_roles_that_its_files_state(tmp_path):
    save_trained(tmp_path, ["<|file_sep|>", "<|chunk|>", "<|endoftext|>"])
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|file_sep|>", "unk_token": "<|chunk|>"}))
    assert roles(tmp_path) == {"eos": 0, "unk": 1}
