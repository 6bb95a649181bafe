"""The saved form of a cost profile. Times are in seconds."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from pydantic.alias_generators import to_camel

from jitney_core.control.cost import CostModel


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
    fixed: NonNegativeFloat = 0.0
    per_row: NonNegativeFloat = 0.0
    per_token: NonNegativeFloat = 0.0
    per_context_token: NonNegativeFloat = 0.0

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
    max_batch_size: PositiveInt
    max_batch_tokens: NonNegativeInt = 0  # 0 for no bound, as in the next two
    max_context_tokens: NonNegativeInt = 0
    kv_cache_tokens: NonNegativeInt = 0
    overhead: NonNegativeFloat = 0.0  # what a request's latency has beyond its queue and compute time
    jitter: float = Field(default=0.0, ge=0, le=1)  # the standard deviation of a batch's time, as a share
    device_share: float = Field(default=1.0, gt=0, le=1)  # of a batch's time; instances overlap the rest
    max_instances: PositiveInt = 1
    prompt_tokens: NonNegativeInt = 0  # a typical request, for generated traces
    output_tokens: NonNegativeInt = 0
