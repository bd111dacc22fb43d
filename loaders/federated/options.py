"""What a split can be asked for. The command's flags and `federate`'s keywords derive from this."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, ValidationError

from flowdc.errors import InputError
from flowdc.format.marks import hidden_condition

Scheme = Literal["iid", "dirichlet", "classes", "shards", "size-skew", "natural"]

DEFAULT_CLIENTS = 10

_SCHEME_OF: dict[str, Scheme] = {
    "alpha": "dirichlet",
    "classes_per_client": "classes",
    "shards_per_client": "shards",
    "skew": "size-skew",
    "by": "natural",
}

EXPORT_ONLY = {"image_size", "greyscale", "mean", "std", "format", "dataset_id", "overwrite"}
ALIASES = {"grayscale": "greyscale"}


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    return [value] if isinstance(value, int | float) else value


ChannelValues = Annotated[list[float], BeforeValidator(_listed)]
PositiveChannelValues = Annotated[list[PositiveFloat], BeforeValidator(_listed)]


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
    group_by: str | None = Field(
        None, description="keep samples with one value of this column with one client or the server"
    )
    exact: bool = Field(
        False, description="deal by position: exact sizes, but any change to the data deals anew"
    )
    where: str | None = Field(None, description="use only rows that meet this SQL condition")
    image_size: int = Field(32, ge=1, le=8192, description="the images' side, in pixels")
    greyscale: bool = Field(False, description="give images one channel, as LeNet5 needs")
    mean: ChannelValues | None = Field(
        None, description="subtract this from the pixels: one number, or R,G,B"
    )
    std: PositiveChannelValues | None = Field(
        None, description="then divide them by this: one number, or R,G,B"
    )
    format: Literal["tensors", "shards"] = Field(
        "tensors", description="shards suit data too large for a client's memory"
    )
    dataset_id: str | None = Field(
        None, description="the dataset's name in Flotilla (default: that of its folder)"
    )
    overwrite: bool = Field(False, description="replace an earlier split of this name")

    @property
    def channels(self) -> int:
        return 1 if self.greyscale else 3


def flag(name: object) -> str:
    return f"--{name}".replace("_", "-")


def make_options(given: dict[str, Any]) -> SplitOptions:
    """None leaves an option at its default."""
    given = {ALIASES.get(name, name): value for name, value in given.items() if value is not None}
    try:
        options = SplitOptions(**given)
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
    if options.exact and options.group_by is not None:
        raise InputError("--exact deals single samples, so leave out it or --group-by.")
    if options.by and options.group_by not in (None, options.by):
        raise InputError(
            f"--by {options.by} already says what a client gets. Leave out --group-by, or give it "
            "that column too, so that the server gets whole values."
        )
    for name, values in (("mean", options.mean), ("std", options.std)):
        if values is not None and len(values) not in (1, options.channels):
            remedy = "one number" if options.greyscale else "one number, or three for R,G,B"
            raise InputError(f"{flag(name)} has {len(values)} numbers. Give {remedy}.")
    return options


def options_in_effect(options: SplitOptions) -> dict[str, Any]:
    idle = {name for name, scheme in _SCHEME_OF.items() if scheme != options.scheme}
    if not options.greyscale:
        idle.add("greyscale")
    public = options.model_copy(update={"where": hidden_condition(options.where)})
    return public.model_dump(exclude=idle | {"overwrite"}, exclude_none=True)
