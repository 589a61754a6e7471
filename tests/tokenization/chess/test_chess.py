import gzip
import json
import random
import subprocess
import sys

import chess
import chess.pgn
import pytest

from tokenmill import DataError, chess_tokenizer, load_tokenizer

LICHESS = """[Event "Rated Blitz game"]
[White "a \\"b\\""]
[WhiteElo "1500"]
[Result "1-0"]

1. e4 { [%clk 0:03:00] } 1... e5 { a comment

over lines } 2. Bc4?! (2. f4 exf4 (2... d5) 3. Nf3) 2... Nc6 $1 3. Qh5 Nf6?? ; too late

4. Qxf7# 1-0

"""
MOVES = "WPe2e4 BPe7e5 WBf1c4 BNb8c6 WQd1h5 BNg8f6 WQh5f7(x+*)"


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("move", "tokens", "decoded"),
    [
        ("WPe2e4", "W P e2 -> e4", None),
        ("BNg8f6(x)", "B N g8 x f6", None),
        ("WQf7f8(x+*)", "W Q f7 x f8 +*", None),
        ("BPe2f1(xQ)", "B P e2 x f1 =Q", None),
        *((move, "W P g7 -> g8 + =Q", "WPg7g8(+Q)") for move in ("WPg7g8(+Q)", "WPg7g8(Q+)", "WPg7g8=Q(+)")),
        ("WPc5d6(xE)", "W P c5 x d6", "WPc5d6(x)"),
        ("WKe1g1(o)", "W K e1 -> g1", None),
        ("BKe8c8(O)", "B K e8 -> c8", None),
        ("Wo-o", "W O-O", "WO-O"),
        ("BO-O-O(+)", "B O-O-O +", None),
        *(
            (word, "[UNK]", "")
            for word in ("e4", "hello!", "WPe2e9", "W", "WPe2e4(", "WPe2e4(QR)", "WO-", "[BOS]", "é")
        ),
    ],
)
def test_the_worked_moves(move, tokens, decoded):
    tokenizer = chess_tokenizer()
    ids = tokenizer.encode(f" {move}\n")
    assert [tokenizer.id_to_token(id_) for id_ in ids] == ["[BOS]", *tokens.split(), "[EOS]"]
    assert tokenizer.decode(ids) == (move if decoded is None else decoded)
    assert [token.token for token in tokenizer.tokenize(move)] == tokens.split()


def test_the_ids_are_fixed_and_survive_saving(tmp_path):
    chess_tokenizer().save(tmp_path)
    assert json.loads((tmp_path / "vocab.json").read_text())["O-O-O"] == 85
    for tokenizer in (chess_tokenizer(tmp_path / "vocab.json"), load_tokenizer(tmp_path)):
        assert tokenizer.encode("WPe2e4", "BNg8f6(x)") == [1, 4, 6, 45, 76, 47, 8, 7, 67, 77, 57, 2]
        assert (tokenizer.size, tokenizer.id_to_token(5)) == (86, None)
    assert tokenizer.special_tokens_mask(range(6)) == [1, 1, 1, 1, 0, 0]
    assert chess_tokenizer(special_text="parse").encode("[BOS] WO-O [EOS]") == [1, 4, 84, 2]
    text = " BPe2f1(Qx)"
    assert [text[token.start : token.end] for token in tokenizer.tokenize(text)] == ["B", "P", "e2", "x", "f1", "Q"]


def random_game(rng):
    """The PGN that python-chess writes, and the moves as text, taken from their SAN."""
    board, moves = chess.Board(), []
    while not board.is_game_over() and len(moves) < 200:
        legal = list(board.legal_moves)
        move = rng.choice([move for move in legal if board.is_castling(move) or board.is_en_passant(move)] or legal)
        san, piece = board.san(move), board.piece_at(move.from_square)
        suffix = "x" * ("x" in san) + {"+": "+", "#": "+*"}.get(san[-1], "") + san.partition("=")[2][:1]
        suffix += {"O-O": "o", "O-O-O": "O"}.get(san.rstrip("+#"), "")
        moves.append(
            f"{'W' if piece.color else 'B'}{piece.symbol().upper()}{move.uci()[:4]}({suffix})".replace("()", "")
        )
        board.push(move)
    return str(chess.pgn.Game.from_board(board)), " ".join(moves)


def test_random_legal_games_survive_pgn_encoding_and_decoding(mill):
    rng = random.Random(0)
    games = [random_game(rng) for _ in range(60)]
    assert all(mark in " ".join(moves for _, moves in games) for mark in ("(o", "(O", "+*", "Q)"))
    mill.write(gzip.compress("\n\n".join(pgn for pgn, _ in games).encode()), "games.pgn.gz")
    manifest = mill.run(tokenizer={"kind": "chess"}, layout={"append_eos": True}, output={"shard_size": 9000})
    assert len(manifest.shards) > 2
    assert mill.ids() == [chess_tokenizer().encode(moves) for _, moves in games]
    assert chess_tokenizer().decode_batch(mill.ids()) == [moves for _, moves in games]


def test_lichess_exports_and_bad_games(mill):
    broken = [LICHESS.replace("3. Qh5", "3. Qh6"), LICHESS.replace("Qxf7#", "Qxf9#"), LICHESS.replace("Qxf7#", "{")]
    mill.write("".join([LICHESS, *broken, LICHESS]).replace("\n", "\r\n").encode(), "a.pgn")
    with pytest.raises(DataError, match=r"a\.pgn, line 12: 'Qh6' is not a legal move"):
        mill.run(tokenizer={"kind": "chess"})
    mill.run(tokenizer={"kind": "chess"}, input={"on_bad_record": "skip", "keep": {"White": None, "WhiteElo": "int32"}})
    assert mill.rows() == [{"input_ids": chess_tokenizer().encode(MOVES), "White": 'a "b"', "WhiteElo": 1500}] * 2
    assert [entry["line"] for entry in mill.rejected()] == [12, 23, 34]
    mill.write(LICHESS[:-12].encode(), "a.pgn")
    with pytest.raises(DataError, match="truncated"):
        mill.run(tokenizer={"kind": "chess"}, input={"on_bad_record": "skip"}, overwrite=True)


def test_unknown_words_are_counted(mill):
    mill.write(["WPe2e4 e5 hello"])
    assert mill.run(tokenizer={"kind": "chess"}).statistics["unknown"] == 2


@pytest.mark.torch
def test_the_transformers_adapter(tmp_path):
    from transformers import AutoTokenizer, DataCollatorWithPadding

    from tokenmill.chess.adapter import ChessTokenizer

    ChessTokenizer().save_pretrained(tmp_path)
    for adapter in (ChessTokenizer.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)):
        ids = adapter(MOVES)["input_ids"]
        assert ids == chess_tokenizer().encode(MOVES) == adapter(f"[BOS] {MOVES} [EOS]")["input_ids"]
        assert (adapter.decode(ids, skip_special_tokens=True), len(adapter)) == (MOVES, 86)
        pair = adapter("WO-O", "x", return_token_type_ids=True, return_special_tokens_mask=True)
        assert (pair.input_ids, pair.token_type_ids, pair.special_tokens_mask) == (
            [1, 4, 84, 3, 2],
            [0] * 5,
            [1, 0, 0, 1, 1],
        )
        batch = DataCollatorWithPadding(adapter)([adapter("WO-O"), adapter("WPe2e4")])
        assert batch["input_ids"].tolist() == [[1, 4, 84, 2, 0, 0, 0], [1, 4, 6, 45, 76, 47, 2]]
        assert batch["attention_mask"].sum().item() == 11


def test_the_tokenization_package_imports_neither_beam_nor_transformers():
    program = "import sys; from tokenmill import *; print({'apache_beam', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
