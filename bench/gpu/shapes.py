"""Well-known models' shapes, filled with random weights."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

DECODERS: dict[str, dict[str, Any]] = {
    "llama-3.1-8b": {
        "model_type": "llama",
        "vocab_size": 128256,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
    },
    "qwen3-0.6b": {
        "model_type": "qwen3",
        "vocab_size": 151936,
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 40960,
        "tie_word_embeddings": True,
    },
}
BGE_LARGE: dict[str, Any] = {
    "model_type": "bert",
    "vocab_size": 30522,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
}


def random_model(shape: dict[str, Any]) -> Any:
    torch.manual_seed(0)
    auto_class: Any = AutoModel if shape["model_type"] == "bert" else AutoModelForCausalLM
    config = AutoConfig.for_model(**shape, bos_token_id=None, eos_token_id=None, pad_token_id=0)
    with torch.device("cuda"):
        return auto_class.from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)
