"""What a split can be asked for. The command's flags and `federate`'s keywords derive from this."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from flowdc.errors import InputError

Scheme = Literal["iid", "dirichlet", "classes", "shards", "size-skew", "natural"]

DEFAULT_CLIENTS = 10

_SCHEME_OF: dict[str, Scheme] = {
    "alpha": "dirichlet",
    "classes_per_client": "classes",
    "shards_per_client": "shards",
    "skew": "size-skew",
    "by": "natural",
}


class SplitOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    clients: int | None = Field(
        None,
        ge=1,
        description=f"how many clients (default: {DEFAULT_CLIENTS}; natural: one for each value)",
    )
    scheme: Scheme = Field("iid", description="how samples are dealt out")
    alpha: float = Field(0.5, gt=0, description="dirichlet: smaller means more unequal labels")
    classes_per_client: int = Field(2, ge=1, description="classes: how many a client has")
    shards_per_client: int = Field(2, ge=1, description="shards: label-sorted runs for a client")
    skew: float = Field(1.0, ge=0, le=50, description="size-skew: the sigma of log-normal sizes")
    by: str | None = Field(None, description="natural: the column whose values stay together")
    seed: int = Field(0, ge=0, description="the same seed gives the same split")
    val_fraction: float = Field(0.1, gt=0, lt=1, description="the share that the server gets")
    where: str | None = Field(None, description="use only rows that meet this SQL condition")
    image_size: int = Field(32, ge=1, le=8192, description="the images' side, in pixels")
    format: Literal["tensors", "shards"] = Field(
        "tensors", description="shards suit data too large for a client's memory"
    )
    dataset_id: str | None = Field(
        None, description="the dataset's name in Flotilla (default: that of its folder)"
    )
    overwrite: bool = Field(False, description="replace an earlier split of this name")


def flag(name: object) -> str:
    return f"--{name}".replace("_", "-")


def make_options(given: dict[str, Any]) -> SplitOptions:
    """None leaves an option at its default."""
    try:
        options = SplitOptions(**{k: value for k, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{flag(first['loc'][0])} cannot be {first['input']!r}. {first['msg']}."
        ) from None
    for name, scheme in _SCHEME_OF.items():
        if name in options.model_fields_set and options.scheme != scheme:
            raise InputError(
                f"{flag(name)} has no effect on {options.scheme}. Add --scheme {scheme}."
            )
    if options.scheme == "natural" and not options.by:
        raise InputError("--scheme natural needs a column to split by, as in --by host.")
    return options


def options_in_effect(options: SplitOptions) -> dict[str, Any]:
    idle = {name for name, scheme in _SCHEME_OF.items() if scheme != options.scheme}
    return options.model_dump(exclude=idle | {"overwrite"}, exclude_none=True)
