"""Tokens to text as they come, holding back whatever may have to be taken back."""

from collections.abc import Sequence

from tokenizers import Tokenizer

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_CONTEXT_TOKENS = 8


class Detokenizer:
    """Decodes each token behind the one before it, since SentencePiece drops a text's first space.

    The library's DecodeStream does the same, but cannot give up what it holds when the tokens end.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: list[int]) -> None:
        self._decode = tokenizer.decode
        # The context must be whole characters: one stray byte spoils the whole run of bytes after it.
        tails = (prompt[-count:] for count in range(1, _CONTEXT_TOKENS + 1))
        self._context = next((t for t in tails if (text := self._decode(t)) and _INCOMPLETE not in text), [])
        self._pending: list[int] = []
        self._shown = len(self._decode(self._context))

    def add(self, token: int) -> str:
        self._pending.append(token)
        text: str = self._decode(self._context + self._pending)
        if len(text) <= self._shown or text.endswith(_INCOMPLETE):
            return ""
        news = text[self._shown :]
        self._context, self._pending = self._pending, []
        self._shown = len(self._decode(self._context))
        return news

    def finish(self) -> str:
        """What was held, less a character that the last token cut short."""
        text: str = self._decode(self._context + self._pending)
        return text[self._shown :].rstrip(_INCOMPLETE)


class StopFilter:
    def __init__(self, stops: Sequence[str]) -> None:
        self.stopped = False
        self._stops = stops
        self._longest = max(map(len, stops), default=0)
        self._held = ""

    def add(self, text: str) -> str:
        """The text that is now certain to come before any stop string."""
        if not self._stops:
            return text
        if self.stopped:
            return ""
        text = self._held + text
        found = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            # The first to be complete wins, so that where tokens divide the text makes no difference.
            self.stopped, self._held = True, ""
            return text[: min(found)[1]]
        starts = range(max(0, len(text) - self._longest + 1), len(text))
        cut = next((at for at in starts if any(s.startswith(text[at:]) for s in self._stops)), len(text))
        self._held = text[cut:]
        return text[:cut]

    def finish(self) -> str:
        return self._held
