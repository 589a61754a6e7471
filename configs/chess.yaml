# Games from a PGN file as padded rows of move tokens, with each game's result.
input: {path: data/games.pgn, keep: [Result]}
tokenizer: {kind: chess}
layout: {kind: padded, length: 128}
output: {path: ../out/chess}
