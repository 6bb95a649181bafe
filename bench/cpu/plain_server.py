"""The embedding baseline: the server that one writes first, with one `encode` call a request."""

from fastapi import FastAPI
from pydantic import BaseModel
from sentence_transformers import SentenceTransformer

from bench.workloads import EMBEDDING_MODEL

app = FastAPI()
model = SentenceTransformer(EMBEDDING_MODEL, device="cpu")


class Body(BaseModel):
    input: str


@app.get("/health")
def health() -> None:
    """Answers once the model has loaded."""


@app.post("/v1/embeddings")
def embeddings(body: Body) -> dict[str, list[dict[str, list[float]]]]:
    return {"data": [{"embedding": model.encode(body.input).tolist()}]}
