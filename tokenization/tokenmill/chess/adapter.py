"""The chess tokenizer as a `transformers` tokenizer. Only this module imports that library."""

from pathlib import Path
from typing import Any, ClassVar

from transformers import AutoTokenizer, PretrainedConfig, PreTrainedTokenizer

from tokenmill.chess.engine import VOCABULARY, chess_tokenizer
from tokenmill.chess.notation import SPECIAL, write_moves


class ChessTokenizer(PreTrainedTokenizer):  # type: ignore[misc]
    vocab_files_names: ClassVar = {"vocab_file": VOCABULARY}
    model_input_names: ClassVar = ["input_ids", "attention_mask"]

    def __init__(self, vocab_file: str | None = None, **options: Any) -> None:
        self._chess = chess_tokenizer(vocab_file)
        pad, begin, end, unknown = SPECIAL
        roles = {"pad_token": pad, "bos_token": begin, "eos_token": end, "unk_token": unknown}
        super().__init__(**(roles | options))

    @property
    def vocab_size(self) -> int:
        return self._chess.size

    def __len__(self) -> int:
        # The library counts tokens, which falls one short of the embeddings needed, as an id is unused.
        return max(self.get_vocab().values()) + 1

    def get_vocab(self) -> dict[str, int]:
        tokens = map(self._chess.id_to_token, range(self.vocab_size))
        own = {token: id_ for id_, token in enumerate(tokens) if token}
        return own | dict(self.added_tokens_encoder)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return write_moves(tokens)

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return self._chess.template.apply(self._unwrapped(token_ids_0), self._unwrapped(token_ids_1 or []))

    def get_special_tokens_mask(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None, already_has_special_tokens: bool = False
    ) -> list[int]:
        if already_has_special_tokens:
            return self._chess.special_tokens_mask(token_ids_0)
        return self._chess.special_tokens_mask(self.build_inputs_with_special_tokens(token_ids_0, token_ids_1))

    def create_token_type_ids_from_sequences(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return [0] * len(self.build_inputs_with_special_tokens(token_ids_0, token_ids_1))

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str]:
        path = Path(save_directory, f"{filename_prefix}-{VOCABULARY}" if filename_prefix else VOCABULARY)
        path.write_bytes(self._chess.spec.files[VOCABULARY])
        return (str(path),)

    def _unwrapped(self, ids: list[int]) -> list[int]:
        """A game without its own [BOS] and [EOS], as the template adds them."""
        game = list(ids)
        if game and game[0] == self.bos_token_id:
            del game[0]
        if game and game[-1] == self.eos_token_id:
            del game[-1]
        return game

    def _tokenize(self, text: str, **options: Any) -> list[str]:
        return [self._convert_id_to_token(id_) for id_ in self._chess.encode(text, add_special_tokens=False)]

    def _convert_token_to_id(self, token: str) -> int | None:
        id_ = self._chess.token_to_id(token)
        return self._chess.unk_id if id_ is None else id_

    def _convert_id_to_token(self, index: int) -> str:
        return self._chess.id_to_token(index) or "[UNK]"


# AutoTokenizer finds a saved tokenizer by its class's name, but will only learn a name together with a model's config.
AutoTokenizer.register(type("TokenmillChessConfig", (PretrainedConfig,), {}), ChessTokenizer)
