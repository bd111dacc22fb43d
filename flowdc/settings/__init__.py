"""The one settings model. Workers import it too, so validation lives apart, in `loading`."""

from dataclasses import dataclass

from flowdc.settings.http import HttpOptions
from flowdc.settings.images import ImageOptions
from flowdc.settings.manifest import ManifestOptions, PlanOptions
from flowdc.settings.revising import ChoiceOptions, UpdateOptions
from flowdc.settings.run import ClusterOptions, LocalOptions, RunOptions
from flowdc.settings.sources import SourceOptions
from flowdc.settings.upload import UploadOptions


@dataclass(frozen=True, kw_only=True)
class Settings(
    ManifestOptions,
    PlanOptions,
    ChoiceOptions,
    UpdateOptions,
    HttpOptions,
    SourceOptions,
    ImageOptions,
    UploadOptions,
    RunOptions,
    LocalOptions,
    ClusterOptions,
):
    """Every option of a download."""


__all__ = [
    "ChoiceOptions",
    "ClusterOptions",
    "HttpOptions",
    "ImageOptions",
    "LocalOptions",
    "ManifestOptions",
    "PlanOptions",
    "RunOptions",
    "Settings",
    "SourceOptions",
    "UpdateOptions",
    "UploadOptions",
]
