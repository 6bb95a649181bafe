"""How a model's authors meant it to be sampled and stopped."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tokenizers import Tokenizer

from jitney_runtime.engine.messages import Sampling
from jitney_runtime.tasks.chat_template import special_tokens
from jitney_runtime.tasks.detect import read_json

T = TypeVar("T")

# Dividing logits by less overflows, and the result would be greedy anyway.
_GREEDY_BELOW = 1e-5


@dataclass(frozen=True, slots=True)
class SamplingChoices:
    """None leaves the choice to the next in line: the request, the model's file, OpenAI's default."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    repetition_penalty: float | None = None
    seed: int | None = None


@dataclass(frozen=True)
class GenerationDefaults:
    stop_tokens: frozenset[int]
    choices: SamplingChoices

    @classmethod
    def load(cls, folder: Path, tokenizer: Tokenizer) -> "GenerationDefaults":
        settings = read_json(folder / "generation_config.json")
        eos: int | list[int] = _first(
            settings.get("eos_token_id"),
            read_json(folder / "config.json").get("eos_token_id"),
            tokenizer.token_to_id(special_tokens(folder).get("eos_token", "")),
            last=[],
        )
        choices = SamplingChoices(
            temperature=0.0 if settings.get("do_sample") is False else settings.get("temperature"),
            top_p=settings.get("top_p"),
            top_k=settings.get("top_k"),
            repetition_penalty=settings.get("repetition_penalty"),
        )
        return cls(frozenset(eos if isinstance(eos, list) else [eos]), choices)

    def sampling(self, asked: SamplingChoices) -> Sampling:
        temperature = _first(asked.temperature, self.choices.temperature, last=1.0)
        top_p = _first(asked.top_p, self.choices.top_p, last=1.0)
        top_k = _first(asked.top_k, self.choices.top_k, last=0)
        penalty = _first(asked.repetition_penalty, self.choices.repetition_penalty, last=1.0)
        if temperature < _GREEDY_BELOW or top_p == 0 or top_k == 1:
            return Sampling(repetition_penalty=penalty)
        seed = None if asked.seed is None else asked.seed % 2**63
        return Sampling(temperature, top_p, max(top_k, 0), penalty, seed)


def _first(*choices: T | None, last: T) -> T:
    return next((choice for choice in choices if choice is not None), last)
