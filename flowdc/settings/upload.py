from dataclasses import dataclass

from flowdc.settings.option import option


@dataclass(frozen=True, kw_only=True)
class UploadOptions:
    """Cloud storage"""

    upload: str | None = option(None, "where workers push their tars", "URL", fixed=True)
