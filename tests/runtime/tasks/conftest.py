import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors


@pytest.fixture
def llama_like():
    """As Llama 2's: it adds a BOS, drops a text's first space, and spells unknown characters in bytes."""
    pieces = ["<s>", "</s>", "\u2581", "\u2581hello", "\u2581world", *(f"<0x{n:02X}>" for n in range(256))]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0, byte_fallback=True))
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    steps = [
        decoders.Replace("\u2581", " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(" ", 1, 0),
    ]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer
