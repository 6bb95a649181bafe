"""The table of routes."""

import time
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from jitney_runtime.request_errors import InvalidError
from jitney_runtime.server import completions, embeddings, model_info, open_inference
from jitney_runtime.server.decisions import Journal, decisions_of
from jitney_runtime.server.exchange import Exchange, dialect_of
from jitney_runtime.server.json_body import Body
from jitney_runtime.server.open_inference import InferRequest
from jitney_runtime.server.openai_requests import (
    ChatRequest,
    CompletionRequest,
    EmbeddingRequest,
    TokenizeRequest,
)
from jitney_runtime.service import Service

_SCHEMAS = "#/components/schemas/{model}"
_BODIES = (ChatRequest, CompletionRequest, EmbeddingRequest, InferRequest, TokenizeRequest)
_NAME_IN_PATH = {
    "parameters": [{"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}]
}


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        # The routes parse their own bodies, so FastAPI has not seen these schemas.
        _, schemas = models_json_schema([(body, "validation") for body in _BODIES], ref_template=_SCHEMAS)
        return super().openapi() | {"components": {"schemas": schemas["$defs"]}}


def build_app(service: Service, journal: Journal | None = None) -> FastAPI:
    app = _App(title=f"Jitney: {service.name}", version=version("jitney"), redoc_url=None)
    _add_inference(app.router, service)
    _add_information(app.router, service)
    _add_probes(app.router, service)
    _add_decisions(app.router, service, journal)

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        problem = InvalidError(f"{request.method} {request.url.path[:200]} is not a route; /docs lists them")
        return JSONResponse(dialect_of(request.url.path).error(problem), error.status_code, error.headers)

    return app


def _takes(body: type[Body]) -> dict[str, Any]:
    schema = {"$ref": _SCHEMAS.format(model=body.__name__)}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _add_inference(router: APIRouter, service: Service) -> None:
    @router.post("/v1/embeddings", openapi_extra=_takes(EmbeddingRequest))
    async def create_embeddings() -> Response:
        return Exchange(service, embeddings.embed)

    @router.post("/v1/chat/completions", openapi_extra=_takes(ChatRequest))
    async def create_chat_completion() -> Response:
        return Exchange(service, completions.chat)

    @router.post("/v1/completions", openapi_extra=_takes(CompletionRequest))
    async def create_completion() -> Response:
        return Exchange(service, completions.complete)

    @router.post("/v2/models/{name}/infer", openapi_extra=_takes(InferRequest) | _NAME_IN_PATH)
    async def infer(request: Request) -> Response:
        return Exchange(service, partial(open_inference.infer, request.path_params["name"]))


def _add_information(router: APIRouter, service: Service) -> None:
    @router.post("/tokenize", openapi_extra=_takes(TokenizeRequest))
    async def tokenize() -> Response:
        return Exchange(service, model_info.tokenize, counted=False)

    @router.get("/v1/models")
    async def list_models() -> Response:
        return Exchange(service, model_info.list_models, counted=False)

    @router.get("/v1/models/{name:path}", openapi_extra=_NAME_IN_PATH)
    async def show_model(request: Request) -> Response:
        return Exchange(service, partial(model_info.show_model, request.path_params["name"]), counted=False)

    @router.get("/v2/models/{name}/ready", openapi_extra=_NAME_IN_PATH)
    async def model_ready(request: Request) -> Response:
        return Exchange(
            service, partial(open_inference.model_ready, request.path_params["name"]), counted=False
        )


def _add_probes(router: APIRouter, service: Service) -> None:
    @router.get("/health")
    @router.get("/v2/health/ready")
    async def readiness() -> Response:
        return JSONResponse({"ready": service.ready}, 200 if service.ready else 503)

    @router.get("/health/live")
    @router.get("/v2/health/live")
    async def liveness() -> Response:
        return JSONResponse({"live": not service.failed}, 503 if service.failed else 200)

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(service.recorder.page(), media_type=CONTENT_TYPE_LATEST)


def _add_decisions(router: APIRouter, service: Service, journal: Journal | None) -> None:
    began = time.monotonic()

    @router.get("/decisions")
    async def decisions() -> Response:
        found = decisions_of(service.settings.model, journal, time.monotonic() - began)
        return JSONResponse(found.model_dump(mode="json"))
