"""Writes a conversation out as the prompt that the model was trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError

from jitney_runtime.errors import FatalError, Reason
from jitney_runtime.request_errors import InvalidError
from jitney_runtime.tasks.detect import read_json


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    content: str
    name: str | None = None


def special_tokens(folder: Path) -> dict[str, str]:
    """`bos_token`, `eos_token` and their kind, which templates use as variables."""
    settings = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
    named = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token")
    }
    return {name: token for name, token in named.items() if isinstance(token, str)}


class ChatTemplate:
    def __init__(self, source: str, variables: dict[str, str]) -> None:
        # A template is someone else's code, and this renderer has the sandbox. It loads no torch.
        from transformers.utils.chat_template_utils import render_jinja_template

        self._render: Callable[..., Any] = render_jinja_template
        self._source = source
        self._variables = variables
        try:
            self._render([], chat_template=source)
        except TemplateSyntaxError as error:
            raise FatalError(Reason.LOAD_FAILED, f"the chat template does not parse: {error}") from error

    @classmethod
    def load(cls, folder: Path, override: str | None = None) -> "ChatTemplate | None":
        source = read_json(folder / "tokenizer_config.json").get("chat_template")
        if isinstance(source, list):
            source = next((each["template"] for each in source if each["name"] == "default"), None)
        if (folder / "chat_template.jinja").is_file():
            source = (folder / "chat_template.jinja").read_text(encoding="utf-8")
        source = override or source
        return cls(source, special_tokens(folder)) if source else None

    def render(self, messages: list[Message]) -> str:
        turns = [
            {"role": turn.role, "content": turn.content} | ({"name": turn.name} if turn.name else {})
            for turn in messages
        ]
        try:
            texts, _ = self._render(
                [turns], chat_template=self._source, add_generation_prompt=True, **self._variables
            )
        except TemplateError as error:
            raise InvalidError(f"the model's chat template refuses them: {error}", "messages") from error
        return str(texts[0])
