"""The saved form of a cost profile. Times are in seconds."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from jitney_core.control.cost import CostModel

FORMAT = 1

Seconds = Annotated[float, Field(ge=0, le=3600)]
Tokens = Annotated[int, Field(ge=0, lt=2**31, strict=True)]
Count = Annotated[int, Field(ge=1, le=2**20, strict=True)]


class _Saved(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
    )


class Cost(_Saved):
    fixed: Seconds = 0.0
    per_row: Seconds = 0.0
    per_token: Seconds = 0.0
    per_context_token: Seconds = 0.0

    @property
    def model(self) -> CostModel:
        return CostModel(self.fixed, self.per_row, self.per_token, self.per_context_token)


class CostProfile(_Saved):
    format: Literal[1] = 1
    model: str
    source: Literal["measured", "assumed"]
    note: str = ""  # on what it was measured, or where the figures come from
    scheduler: Literal["dynamic", "continuous"]
    cost: Cost
    max_batch_size: Count
    max_batch_tokens: Tokens = 0  # 0 for no bound, as in the next two
    max_context_tokens: Tokens = 0
    kv_cache_tokens: Tokens = 0
    overhead: Seconds = 0.0  # what a request's latency has beyond its queue and compute time
    jitter: float = Field(default=0.0, ge=0, le=1)  # the standard deviation of a batch's time, as a share
    device_share: float = Field(default=1.0, gt=0, le=1)  # of a batch's time; instances overlap the rest
    max_instances: Count = 1
    prompt_tokens: Tokens = 0  # a typical request, for generated traces
    output_tokens: Tokens = 0

    @model_validator(mode="after")
    def _describes_a_replica(self) -> Self:
        cost = self.cost
        if not cost.model.seconds(rows=1, tokens=1):
            raise ValueError("cost: a batch takes no time; set fixed, perRow or perToken above 0")
        if self.scheduler == "continuous" and not (self.prompt_tokens and self.output_tokens):
            raise ValueError(
                "promptTokens, outputTokens: are required for generation; set a typical request's"
            )
        if not (cost.fixed or cost.per_row or self.prompt_tokens):
            raise ValueError(
                "promptTokens: is required when only tokens have a cost; set a typical request's"
            )
        return self
