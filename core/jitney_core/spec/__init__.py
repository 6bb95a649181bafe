"""The BatchedModel resource: its fields, their checks, and the documents made from it."""

from jitney_core.spec.reading import SpecError, read_model
from jitney_core.spec.resource import BatchedModel, Spec
from jitney_core.spec.startup import read_startup_manifest, startup_manifest

__all__ = ["BatchedModel", "Spec", "SpecError", "read_model", "read_startup_manifest", "startup_manifest"]
