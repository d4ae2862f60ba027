summary: An endless stream splits its documents by rank, shuffles them, and packs them into blocks.
command: [python3, token_stream.py]
requires: [torch]
worlds: [2, 4]
