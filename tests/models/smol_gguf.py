"""Write a Llama-style checkpoint from the Hugging Face hub as a half-precision GGUF file, without PyTorch.

python smol_gguf.py REPOSITORY OUTPUT
"""

import json
import sys
from pathlib import Path

import gguf
import numpy
from huggingface_hub import hf_hub_download
from safetensors import deserialize

SHAPE = {
    "num_hidden_layers": "add_block_count",
    "max_position_embeddings": "add_context_length",
    "hidden_size": "add_embedding_length",
    "intermediate_size": "add_feed_forward_length",
    "num_attention_heads": "add_head_count",
    "num_key_value_heads": "add_head_count_kv",
    "rope_theta": "add_rope_freq_base",
    "rms_norm_eps": "add_layer_norm_rms_eps",
    "bos_token_id": "add_bos_token_id",
    "eos_token_id": "add_eos_token_id",
}


def add_tokenizer(writer, tokenizer, template):
    tokens = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    controls = {token["id"] for token in tokenizer["added_tokens"]}
    numbers = range(len(tokens))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in numbers])
    writer.add_token_types([gguf.TokenType.CONTROL if n in controls else gguf.TokenType.NORMAL for n in numbers])
    writer.add_token_merges(
        [" ".join(pair) if isinstance(pair, list) else pair for pair in tokenizer["model"]["merges"]]
    )
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def widened(tensor):
    """A bfloat16 is the upper half of a float32."""
    assert tensor["dtype"] == "BF16", tensor["dtype"]
    upper = numpy.frombuffer(tensor["data"], "<u2")
    return numpy.stack([numpy.zeros_like(upper), upper], axis=1).view("<f4").reshape(tensor["shape"])


def paired(weights, head_size):
    """The hub's layout rotates the two halves of a head against each other; llama.cpp rotates neighbouring rows."""
    head, row = numpy.divmod(numpy.arange(len(weights)), head_size)
    return weights[head * head_size + row // 2 + row % 2 * (head_size // 2)]


def convert(repository, output):
    def read(name):
        return Path(hf_hub_download(repository, name, cache_dir=output.parent / "hub")).read_bytes()

    config = json.loads(read("config.json"))
    writer = gguf.GGUFWriter(output, "llama")
    for key, method in SHAPE.items():
        getattr(writer, method)(config[key])
    template = json.loads(read("tokenizer_config.json"))["chat_template"]
    add_tokenizer(writer, json.loads(read("tokenizer.json")), template)
    renamed = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in deserialize(read("model.safetensors")):
        weights = widened(tensor)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = paired(weights, config["hidden_size"] // config["num_attention_heads"])
        stored = weights.astype(numpy.float16) if weights.ndim > 1 else weights
        writer.add_tensor(renamed.get_name(name.removesuffix(".weight")) + ".weight", stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
