"""A tokenizer.json for each family in use today. `scripts/setup` runs this file to make them.

The vocabularies and patterns come from their makers' packages, and `transformers` converts them. Where a maker ships
no vocabulary, the family's own pipeline runs on a relative's: Qwen 2's for Qwen 3.5 and DeepSeek V3, and Mistral's for
Llama 2 and Gemma.
"""

import ast
import json
import tempfile
from pathlib import Path

MAKERS = Path(__file__).parents[1] / ".venv/makers"
FAMILIES = MAKERS.with_name("families")
BYTE_LEVEL = ("llama3", "llama4", "qwen2", "qwen3.5", "tekken", "deepseek")
SENTENCEPIECE = ("llama2", "mistral", "gemma")

LLAMA3_RANKS = MAKERS / "llama_models/llama3/tokenizer.model"
LLAMA4_RANKS = MAKERS / "llama_models/llama4/tokenizer.model"
QWEN_RANKS = MAKERS / "qwen_agent/utils/qwen.tiktoken"
TEKKEN_JSON = MAKERS / "mistral_common/data/tekken_240718.json"
MISTRAL_MODEL = MAKERS / "mistral_common/data/tokenizer.model.v1"

DEEPSEEK_PATTERNS = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)


def family(name):
    return FAMILIES / name


def constant(source, name):
    """The text that a maker's source file assigns to a name. Nothing in the file is run."""
    assignments = (node for node in ast.walk(ast.parse(Path(source).read_text())) if isinstance(node, ast.Assign))
    return next(node.value.value for node in assignments if getattr(node.targets[0], "id", None) == name)


def llama3_pattern():
    return constant(MAKERS / "llama_models/llama3/tokenizer.py", "pat_str")


def llama4_pattern():
    return constant(MAKERS / "llama_models/llama4/tokenizer.py", "O200K_PATTERN")


def qwen2_pattern():
    return constant(MAKERS / "qwen_agent/utils/tokenization_qwen.py", "PAT_STR")


def _from_ranks(file, pattern, *special):
    from transformers.convert_slow_tokenizer import TikTokenConverter

    tokenizer = TikTokenConverter(str(file), pattern, extra_special_tokens=[]).converted()
    tokenizer.add_special_tokens(list(special))
    return tokenizer


def _with_patterns(tokenizer, *patterns):
    from tokenizers import Regex, Tokenizer, pre_tokenizers

    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.pre_tokenizer = pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(False, use_regex=False)])
    return copy


def _tekken():
    tekken = json.loads(TEKKEN_JSON.read_bytes())
    config = tekken["config"]
    used = tekken["vocab"][: config["default_vocab_size"] - config["default_num_special_tokens"]]
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(f"{entry['token_bytes']} {entry['rank']}\n" for entry in used)
        file.flush()
        return _from_ranks(file.name, config["pattern"], "<s>", "</s>")


def _byte_level():
    from tokenizers import normalizers
    from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX

    yield "llama3", _from_ranks(LLAMA3_RANKS, llama3_pattern(), "<|begin_of_text|>", "<|end_of_text|>")
    yield "llama4", _from_ranks(LLAMA4_RANKS, llama4_pattern(), "<|begin_of_text|>", "<|end_of_text|>")
    yield "tekken", _tekken()
    qwen = _from_ranks(QWEN_RANKS, qwen2_pattern(), "<|endoftext|>", "<|im_start|>", "<|im_end|>")
    qwen.model.ignore_merges = False
    yield "deepseek", _with_patterns(qwen, *DEEPSEEK_PATTERNS)
    qwen.normalizer = normalizers.NFC()
    yield "qwen2", qwen
    yield "qwen3.5", _with_patterns(qwen, PRETOKENIZE_REGEX)


def _sentencepiece():
    from sentencepiece import SentencePieceProcessor
    from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
    from transformers.tokenization_utils_base import generate_merges

    maker = SentencePieceProcessor(str(MISTRAL_MODEL))
    ids = {maker.id_to_piece(id_): id_ for id_ in range(len(maker))}
    merges = generate_merges(ids, {piece: maker.get_score(id_) for piece, id_ in ids.items()})
    to_text = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    for name in SENTENCEPIECE:
        tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
        tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in ("<unk>", "<s>", "</s>")])
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 1)])
        tokenizer.decoder = decoders.Sequence([*to_text, decoders.Strip(" ", 1, 0)])
        if name == "mistral":
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        elif name == "llama2":
            tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        else:
            tokenizer.normalizer = normalizers.Replace(" ", "▁")
            tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
            tokenizer.decoder = decoders.Sequence(to_text)
            runs = [char * count for char in "\n\t▁" for count in range(2 if char == "▁" else 1, 32)]
            tokenizer.add_tokens([AddedToken(run, normalized=False) for run in runs])
        yield name, tokenizer


if __name__ == "__main__":
    for name, tokenizer in (*_byte_level(), *_sentencepiece()):
        family(name).mkdir(parents=True, exist_ok=True)
        tokenizer.save(str(family(name) / "tokenizer.json"), pretty=False)
