"""The model that served runs when it is given none, converted from Hugging Face once."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from served import paths
from served.errors import ServedError

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
NAME = "smollm2-135m"


def starter_path() -> Path:
    """Converts in a process of its own, so that the daemon does not keep the memory."""
    path = paths.cache_dir() / f"{NAME}.gguf"
    if not path.exists():
        print(f"Fetching the starter model, {REPOSITORY} (270 MB), and converting it. This happens once.", flush=True)
        if subprocess.run([sys.executable, "-P", "-m", __name__, str(path)], check=False).returncode:
            raise ServedError("could not make the starter model. Bring your own: served serve MODEL.gguf")
    return path


def _hub_file(name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(REPOSITORY, name)
    return cached if isinstance(cached, str) else str(hf_hub_download(REPOSITORY, name))


def _hub_json(name: str) -> Any:
    return json.loads(Path(_hub_file(name)).read_bytes())


def add_vocabulary(writer: Any, template: str | None = None) -> int:
    from gguf import TokenType

    tokenizer, config = _hub_json("tokenizer.json"), _hub_json("config.json")
    ids = tokenizer["model"]["vocab"]
    control = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([TokenType.CONTROL if n in control else TokenType.NORMAL for n in range(len(ids))])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template or _hub_json("tokenizer_config.json")["chat_template"])
    return len(ids)


def add_tensor(writer: Any, name: str, values: Any) -> None:
    """Matrices go in as Q8_0, and the rest as 32-bit floats."""
    import gguf

    values, q8 = values.astype("float32"), gguf.GGMLQuantizationType.Q8_0
    if values.ndim == 2 and values.shape[1] % 32 == 0:
        writer.add_tensor(name, gguf.quantize(values, q8), raw_dtype=q8)
    else:
        writer.add_tensor(name, values)


def finish(writer: Any, path: Path) -> None:
    import gguf

    path.parent.mkdir(parents=True, exist_ok=True)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    with paths.replacing(path) as partial:
        writer.write_header_to_file(partial)
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def convert(path: Path) -> None:
    import gguf
    import ml_dtypes  # noqa: F401  (numpy reads bfloat16 once this is imported)
    from safetensors.numpy import load_file

    config = _hub_json("config.json")
    rotated_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(None, "llama")
    writer.add_name(NAME)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(rotated_heads["q_proj"])
    writer.add_head_count_kv(rotated_heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_vocabulary(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in load_file(_hub_file("model.safetensors")).items():
        # Transformers rotates the two halves of a head against each other, and ggml rotates neighbours.
        if heads := rotated_heads.get(name.split(".")[-2]):
            values = values.reshape(heads, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        add_tensor(writer, str(names.get_name(name, try_suffixes=(".weight",))), values)
    finish(writer, path)


if __name__ == "__main__":
    try:
        convert(Path(sys.argv[1]))
    except Exception as error:  # the hub client lets its HTTP library's errors through
        sys.exit(f"{REPOSITORY}: {error}")
