"""The demonstration's clients."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

_FORMS = ("Write a line about {}.", "Why do people like {}?", "Tell a short story about {}.")
_TOPICS = ("rivers", "trains", "bread", "chess", "owls", "rain", "maps", "jazz", "tea", "comets", "snow")
REWORDED = (
    "recommend a funny movie",
    "give me suggestions for a comedy movie",
    "What is the capital of France?",
    "Which city is the capital of France?",
)


@dataclass(frozen=True)
class Phase:
    title: str
    seconds: float
    clients: int
    questions: tuple[str, ...]
    pause: float = 0
    use_cache: bool = True


_VARIED = tuple(form.format(topic) for topic, form in itertools.product(_TOPICS, _FORMS))
PHASES = (
    Phase("One client asks new questions", 12, clients=1, questions=_VARIED),
    Phase("It repeats and rewords them, and the cache answers", 12, clients=1, questions=REWORDED, pause=0.5),
    Phase("24 clients at once, past the cache, share batches", 40, 24, _VARIED, use_cache=False),
)


class Chat:
    def __init__(self, url: str, model: str) -> None:
        self.failures = 0
        self._model = model
        # A connection for each request, so that a new replica gets its share.
        limits = httpx.Limits(max_keepalive_connections=0)
        self._http = httpx.Client(base_url=url, timeout=120, limits=limits, trust_env=False)

    def ask(self, question: str, use_cache: bool = True) -> str:
        messages = [{"role": "user", "content": question}]
        response = self._http.post(
            "/v1/chat/completions",
            json={"model": self._model, "messages": messages, "max_tokens": 24, "temperature": 0},
            headers={} if use_cache else {"Cache-Control": "no-cache, no-store"},
        )
        return str(response.raise_for_status().json()["choices"][0]["message"]["content"])

    @contextmanager
    def sending(self, phase: Phase) -> Iterator[None]:
        done = threading.Event()
        questions = itertools.cycle(phase.questions)

        def client() -> None:
            while not done.wait(phase.pause):
                try:
                    self.ask(next(questions), phase.use_cache)
                except httpx.HTTPError:
                    self.failures += 1
                    done.wait(1)

        # Daemons, so that Ctrl-C does not wait for their answers.
        clients = [threading.Thread(target=client, daemon=True) for _ in range(phase.clients)]
        for thread in clients:
            thread.start()
        try:
            yield
        finally:
            done.set()
        for thread in clients:
            thread.join()
