"""Finds out from a URL alone which model to ask, on which route, and with which optional fields."""

import asyncio
import json
from dataclasses import replace
from itertools import product
from time import perf_counter
from typing import Any

import aiohttp
from yarl import URL

from jitney.load.client import SHED, Client, Result, cause_of
from jitney.load.errors import BenchError
from jitney.load.target import ROUTES, Target

_LISTING_SECONDS = 5
_FEW_WORDS, _MANY_WORDS = 4, 52
_NAMES_SHOWN = 8
_USAGE: dict[str, object] = {"stream_options": {"include_usage": True}}
_EXACT: dict[str, object] = {"ignore_eos": True}
# Best first: a strict server refuses the fields that it does not know.
_GENERATION_FIELDS = list(product(("max_tokens", "max_completion_tokens"), (_USAGE | _EXACT, _USAGE, {})))
_EMBEDDING_FIELDS: list[tuple[str, dict[str, object]]] = [("", {"encoding_format": "base64"}), ("", {})]


async def discover(
    session: aiohttp.ClientSession, url: str, model: str | None, endpoint: str | None, patience: float
) -> Client:
    base, endpoint_in_url = _split(url)
    base, cards = await _listing(session, base, certain=bool(endpoint_in_url))
    name, card = _choose(cards, model, base)
    limit = card.get("max_model_len")
    target = Target(base, name, "", max_context=limit if type(limit) is int and 0 < limit < 2**31 else 0)
    if card.get("owned_by") == "jitney" and "/" in str(card.get("root")):
        target = replace(target, source=f"hf://{card['root']}")
    refusals = []
    for route in [named] if (named := endpoint or endpoint_in_url) else ROUTES:
        client, result = await _negotiate(Client(session, replace(target, endpoint=route), patience))
        if result.ok:
            return await _calibrated(client, result)
        refusals.append(f"\n  {client.target.url}: {result.problem}")
    raise BenchError(f"no route served {name!r}; check the URL, --model and --endpoint{''.join(refusals)}")


def _split(text: str) -> tuple[str, str | None]:
    try:
        url = URL(text.strip() if "://" in text else f"http://{text.strip()}")
        if url.scheme not in ("http", "https") or not url.host or not url.port:
            raise ValueError(text)
        url.host.encode("idna")
    except ValueError:
        raise BenchError(f"{text!r} is not a server's URL; write one such as http://127.0.0.1:8000") from None
    if url.user or url.password or url.query_string:
        raise BenchError("the URL holds a login or a query; remove it, and give a key with --api-key")
    base = str(url.with_fragment(None)).rstrip("/")
    for endpoint, route in ROUTES.items():
        if base.endswith(route):
            return base.removesuffix(route), endpoint
    return base, None


async def _listing(session: aiohttp.ClientSession, base: str, certain: bool) -> tuple[str, list[Any]]:
    bases = [base] if certain or base.endswith("/v1") else [f"{base}/v1", base]
    for each in bases:
        try:
            async with (
                asyncio.timeout(_LISTING_SECONDS),
                session.get(f"{each}/models", allow_redirects=False) as response,
            ):
                content = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise _unreachable(base, cause_of(error)) from None
        _check_access(base, response.status, f"HTTP {response.status}")
        if response.status in (301, 308):
            raise BenchError(f"{base} has moved to {response.headers.get('Location')}; give that address")
        try:
            return each, [card for card in json.loads(content)["data"] if isinstance(card["id"], str)]
        except (ValueError, LookupError, TypeError):
            continue
    return bases[0], []


def _choose(cards: list[Any], model: str | None, base: str) -> tuple[str, dict[str, Any]]:
    if model:
        return model, next((card for card in cards if model in (card["id"], card.get("root"))), {})
    if not cards:
        raise BenchError(f"{base}/models lists no model; check the URL, or name one with --model")
    if len(cards) > 1:
        names = ", ".join(card["id"] for card in cards[:_NAMES_SHOWN])
        more = ", ..." if len(cards) > _NAMES_SHOWN else ""
        raise BenchError(f"--model: the server has {len(cards)} models; name one of {names}{more}")
    return cards[0]["id"], cards[0]


async def _negotiate(client: Client) -> tuple[Client, Result]:
    for length_field, extras in _GENERATION_FIELDS if client.target.generates else _EMBEDDING_FIELDS:
        client = replace(client, target=replace(client.target, length_field=length_field, extras=extras))
        result = await _probe(client, _FEW_WORDS)
        if result.status not in (400, 422):
            break
    return client, result


async def _calibrated(client: Client, short: Result) -> Client:
    """Two prompts tell what the template adds and what a word costs, with no tokenizer here."""
    long = await _probe(client, _MANY_WORDS)
    if not (short.counted and long.counted and long.prompt_tokens > short.prompt_tokens):
        return client
    per_word = (long.prompt_tokens - short.prompt_tokens) / (_MANY_WORDS - _FEW_WORDS)
    template = short.prompt_tokens - per_word * _FEW_WORDS
    return replace(client, target=replace(client.target, tokens_per_word=per_word, template_tokens=template))


async def _probe(client: Client, words: int) -> Result:
    result = Result(perf_counter(), perf_counter(), words)
    await client.send(result, output_tokens=2)
    if result.failure == "timed out":
        raise BenchError(f"{client.target.url} left a first, short request unanswered; raise --timeout")
    if not result.status:
        raise _unreachable(client.target.url, result.failure)
    _check_access(client.target.url, result.status, result.problem)
    return result


def _check_access(url: str, status: int, answer: str) -> None:
    if status in (401, 403):
        raise BenchError(
            f"{url} refused access ({answer}); give a valid key with --api-key or JITNEY_API_KEY"
        )
    if status in SHED:
        raise BenchError(f"{url} is loading or already overloaded ({answer}); try again when it is ready")


def _unreachable(url: str, cause: str) -> BenchError:
    return BenchError(f"cannot reach {url}: {cause}; check the URL, and that the server runs")
