"""Writes the GGUF files that the tests diagnose."""

import json
from pathlib import Path

import gguf
import numpy as np

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE_LAYER = 0  # The last layer works on only the last token.


def _start(file, layers, width, inner, heads, kv_heads):
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(2048)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_dimension_count(width // heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    return writer


def _finish(writer, tensors):
    for name, values in tensors.items():
        is_wide = values.ndim == 1 or "gate_inp" in name
        writer.add_tensor(name, values.astype(np.float32 if is_wide else np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_moe(file, large):
    """Two layers of eight experts. If `large`, one SwiGLU value of LARGE_LAYER is about 1e5."""
    width = inner = 256
    experts = 8
    writer = _start(file, 2, width, inner, 4, 2)
    writer.add_expert_count(experts)
    writer.add_expert_used_count(2)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    kinds = gguf.TokenType
    writer.add_token_types([kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL] + [kinds.BYTE] * 256)

    random = np.random.default_rng(0)

    def matrix(*shape):
        return random.normal(size=shape) / shape[-1] ** 0.5

    embedding = random.normal(size=(len(tokens), width))
    embedding[:, 0] = 16  # Every token has this channel, as trained models have such ones.
    tensors = {"token_embd": embedding, "output_norm": np.ones(width)}
    tensors["output"] = matrix(len(tokens), width)
    for layer in range(2):
        gate, up = matrix(experts, inner, width), matrix(experts, inner, width)
        down = matrix(experts, width, inner)
        if large and layer == LARGE_LAYER:
            gate[:, 0, 0] = up[:, 0, 0] = 30
            down[:, :, 0] /= 64
        parts = {"attn_norm": np.ones(width), "ffn_norm": np.ones(width)}
        parts |= {"attn_q": matrix(width, width), "attn_output": matrix(width, width) / 4}
        parts |= {"attn_k": matrix(width // 2, width), "attn_v": matrix(width // 2, width)}
        parts |= {"ffn_gate_inp": matrix(experts, width), "ffn_gate_exps": gate}
        parts |= {"ffn_up_exps": up, "ffn_down_exps": down}
        tensors |= {f"blk.{layer}.{name}": values for name, values in parts.items()}
    _finish(writer, {f"{name}.weight": values for name, values in tensors.items()})
    return file


def write_smol(file):
    """SmolLM2 in float16."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    config, tokenizer = (
        json.loads(Path(hf_hub_download(SMOL, name)).read_text())
        for name in ("config.json", "tokenizer.json")
    )
    layers = config["num_hidden_layers"]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    sizes = config["hidden_size"], config["intermediate_size"]
    writer = _start(file, layers, *sizes, *heads.values())
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    tensors = {}
    for name, tensor in load_file(hf_hub_download(SMOL, "model.safetensors")).items():
        values = tensor.float().numpy()
        # transformers rotates the two halves of a head, and llama.cpp neighbours.
        if count := heads.get(name.split(".")[-2]):
            halves = values.reshape(count, 2, -1, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        tensors[names.get_name(name, try_suffixes=(".weight",))] = values
    _finish(writer, tensors)
    return file
