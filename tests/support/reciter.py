"""A model that gives one chosen reply whatever the prompt, so that the real engine parses, streams and cuts it.

Each piece of the reply is a new token. Every old token leads to the first piece, and each piece to the next.
"""

import hashlib
import re
from pathlib import Path

import gguf
import numpy as np

from served import paths
from served.weights import starter
from tests.support import models

HEAD = 32
_SHOWN = [*range(33, 127), *range(161, 173), *range(174, 256)]
_SPELLING = {byte: 256 + n for n, byte in enumerate(sorted(set(range(256)) - set(_SHOWN)))}  # of byte-level BPE


def pieces_of(reply, taken):
    """Words and tags, joined until each is unlike any other token."""
    pieces, piece = [], ""
    for word in re.findall(r"</?[\w|]+>| ?\w+|\s+|.", reply):
        piece += word.encode().decode("latin-1").translate(_SPELLING)
        if piece not in taken and piece not in pieces:
            pieces, piece = [*pieces, piece], ""
    while piece and (piece in taken or piece in pieces):
        piece = pieces.pop() + piece
    return pieces + [piece] * bool(piece)


def reciter(reply, template=models.TEMPLATE, *, loops=False):
    """`reply` is raw text, from where the template's prompt ends. Returns the model's path."""
    recipe = repr((reply, template, loops, Path(__file__).read_text()))
    path = models.DIRECTORY / f"reciter-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}.gguf"
    models.DIRECTORY.mkdir(parents=True, exist_ok=True)
    with paths.locked(models.DIRECTORY):
        if not path.exists():
            _write(path, reply, template, loops)
    return path


def _write(path, reply, template, loops):
    writer = gguf.GGUFWriter(None, "llama")
    known = starter.add_vocabulary(writer, template)
    tokens, types, end = (
        writer.kv_data[0][f"tokenizer.ggml.{key}"].value for key in ("tokens", "token_type", "eos_token_id")
    )
    pieces = pieces_of(reply, set(tokens))
    tokens += pieces
    types += [gguf.TokenType.NORMAL] * len(pieces)
    chain, width = list(range(known, len(tokens))), (len(pieces) // HEAD + 1) * HEAD
    embedding, output = np.zeros((2, len(tokens), width), np.float32)
    embedding[:known, 0] = 1
    embedding[chain, range(1, len(chain) + 1)] = 1
    output[[*chain, chain[0] if loops else end], range(len(chain) + 1)] = 20
    writer.add_block_count(1)
    writer.add_context_length(262144)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(HEAD)
    writer.add_head_count(1)
    writer.add_key_length(HEAD)
    writer.add_value_length(HEAD)
    writer.add_rope_dimension_count(HEAD)
    writer.add_layer_norm_rms_eps(1e-6)
    tensors = {"token_embd": embedding, "output": output}
    tensors |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), np.ones(width))
    tensors |= {
        f"blk.0.{name}": np.zeros((HEAD, width)) for name in ("attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up")
    }
    tensors |= {f"blk.0.{name}": np.zeros((width, HEAD)) for name in ("attn_output", "ffn_down")}
    for name, values in tensors.items():
        starter.add_tensor(writer, f"{name}.weight", values)
    starter.finish(writer, path)
