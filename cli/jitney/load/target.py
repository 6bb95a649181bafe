"""A model at a URL, and the request that gives it a wanted amount of work."""

import json
from dataclasses import dataclass, field

from jitney.load.prompts import fresh_text

ROUTES = {"chat": "/chat/completions", "completions": "/completions", "embeddings": "/embeddings"}


@dataclass(frozen=True)
class Target:
    base: str  # what the routes follow, usually ending in /v1
    model: str
    endpoint: str
    extras: dict[str, object] = field(default_factory=dict)  # optional fields that this server accepts
    length_field: str = "max_tokens"
    max_context: int = 0  # 0 where the server does not say
    source: str = ""  # the model's URI, where the server says
    tokens_per_word: float = 1.0
    template_tokens: float = 0.0

    @property
    def url(self) -> str:
        return self.base + ROUTES[self.endpoint]

    @property
    def generates(self) -> bool:
        return self.endpoint != "embeddings"

    def fitted(self, prompt: int, output: int) -> tuple[int, int]:
        """The nearest lengths that the model accepts."""
        output = max(output, 1) if self.generates else 0
        if self.max_context:
            # Words are not quite tokens, so a prompt at the very limit might pass it.
            room = self.max_context - self.generates * (2 + self.max_context // 50)
            output = min(output, max(room - prompt, room // 2, 1))
            prompt = min(prompt, room - output)
        return max(prompt, 1), output

    def body(self, prompt: int, output: int) -> bytes:
        text = fresh_text(max(round((prompt - self.template_tokens) / self.tokens_per_word), 1))
        fields = {"model": self.model, **self.extras}
        if self.generates:
            fields |= {self.length_field: output, "stream": True}
        if self.endpoint == "chat":
            fields["messages"] = [{"role": "user", "content": text}]
        else:
            fields["prompt" if self.generates else "input"] = text
        return json.dumps(fields).encode()
