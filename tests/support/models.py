"""GGUF models with seeded random weights and SmolLM2's vocabulary.

Their text is nonsense, but the engine runs the same code for them as for trained ones. The hybrid has the layout of
the Qwen3.5 family: recurrent blocks, an attention block after every three, and one MTP head. Blocks add little to
the residual stream and the head passes the token's embedding through, so that some drafts are accepted and some not.
"""

import hashlib
from pathlib import Path

import gguf
import numpy as np

from served import paths
from served.weights import starter

TEMPLATE = Path(__file__).with_name("strict.jinja").read_text()
DIRECTORY = paths.cache_dir() / "test-models"
HEAD, EXPERTS = 64, 4
ARCHITECTURES = {"attention": "llama", "hybrid": "qwen35", "headless": "qwen35", "experts": "llama", "window": "gemma3"}


def model(kind="hybrid", **options):
    """The path of such a model, which is written once."""
    recipe = repr((kind, sorted(options.items()), TEMPLATE, Path(__file__).read_text()))
    path = DIRECTORY / f"{kind}-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}.gguf"
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    with paths.locked(DIRECTORY):
        if not path.exists():
            write(path, kind, **options)
    return path


def like_27b(**options):
    """Narrow weights, with the cache and state of a 27B Qwen3.5: 64 KiB for each token, and 150 MiB for each slot."""
    return model(**{"width": 64} | options, layers=64, attention=(4, 4, 256), recurrent=(48, 16, 128))


def write(
    path, kind, *, width=128, layers=4, seed=0, context=262144, temperature=None, template=TEMPLATE, scale=0.1,
    attention=None, recurrent=None,
):  # fmt: skip
    """`kind` is one of ARCHITECTURES. A headless model is the hybrid without its MTP head.

    `attention` and `recurrent` are each a number of heads, of those with keys of their own, and a head's size.
    """
    hybrid, mtp = kind in ("hybrid", "headless"), kind == "hybrid"
    heads, kv_heads, head = attention or (width // HEAD, max(1, width // HEAD // 4), HEAD)
    state_heads, groups, state = recurrent or (heads, heads, HEAD)
    inner, mixed = state * state_heads, state * (state_heads + 2 * groups)
    random, writer = np.random.default_rng(seed), gguf.GGUFWriter(None, ARCHITECTURES[kind])
    writer.add_block_count(layers + mtp)
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(3 * width)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_rope_freq_base(1e7)
    writer.add_layer_norm_rms_eps(1e-6)
    if temperature is not None:
        writer.add_sampling_temp(temperature)
    if mtp:
        writer.add_nextn_predict_layers(1)
    if kind == "window":
        writer.add_sliding_window(128)
    if kind == "experts":
        writer.add_expert_count(EXPERTS)
        writer.add_expert_used_count(2)
    if hybrid:
        writer.add_rope_dimension_count(16)
        writer.add_rope_dimension_sections([3, 3, 2, 0])
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_inner_size(inner)
        writer.add_ssm_state_size(state)
        writer.add_ssm_time_step_rank(state_heads)
        writer.add_ssm_group_count(groups)
    vocabulary = starter.add_vocabulary(writer, template)

    def dense(rows, columns=width, gain=1.0):
        return random.standard_normal((rows, columns), np.float32) * gain / columns**0.5

    def block(number):
        tensors = {"attn_norm": np.ones(width), "post_attention_norm" if hybrid else "ffn_norm": np.ones(width)}
        tensors |= {
            "ffn_gate": dense(3 * width),
            "ffn_up": dense(3 * width),
            "ffn_down": dense(width, 3 * width, scale),
        }
        if hybrid and number % 4 != 3 and number != layers:
            tensors |= {"attn_qkv": dense(mixed), "attn_gate": dense(inner), "ssm_conv1d": dense(mixed, 4)}
            tensors |= {"ssm_alpha": dense(state_heads), "ssm_beta": dense(state_heads), "ssm_norm": np.ones(state)}
            tensors["ssm_out"] = dense(width, inner, scale)
            starter.add_tensor(writer, f"blk.{number}.ssm_dt.bias", np.zeros(state_heads))
            starter.add_tensor(writer, f"blk.{number}.ssm_a", np.full(state_heads, -0.05))
        else:
            tensors |= {"attn_q": dense(heads * head * (1 + hybrid)), "attn_output": dense(width, heads * head, scale)}
            tensors |= {"attn_k": dense(kv_heads * head), "attn_v": dense(kv_heads * head)}
            tensors |= (
                {"attn_q_norm": np.ones(head), "attn_k_norm": np.ones(head)} if hybrid or kind == "window" else {}
            )
        if kind == "window":
            tensors |= dict.fromkeys(("post_attention_norm", "post_ffw_norm"), np.full(width, scale * width**0.5))
        if kind == "experts":
            tensors["ffn_gate_inp"] = dense(EXPERTS)
            for name in ("ffn_gate", "ffn_up", "ffn_down"):
                one = tensors.pop(name)
                tensors[f"{name}_exps"] = np.stack([random.permutation(one) for _ in range(EXPERTS)])
        if number == layers:
            tensors["nextn.eh_proj"] = np.eye(width, 2 * width)
            tensors |= {"nextn.enorm": np.ones(width), "nextn.hnorm": np.ones(width)}
        return {f"blk.{number}.{name}": values for name, values in tensors.items()}

    ends = {"token_embd": dense(vocabulary, gain=width**0.5), "output": dense(vocabulary, gain=4)}
    for number in range(layers + mtp):
        for name, values in block(number).items():
            starter.add_tensor(writer, f"{name}.weight", values)
    for name, values in (ends | {"output_norm": np.ones(width)}).items():
        starter.add_tensor(writer, f"{name}.weight", values)
    starter.finish(writer, Path(path))
