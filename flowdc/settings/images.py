from dataclasses import dataclass

from flowdc.settings.option import option


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """Images (stored untouched by default)"""

    image_size: int | None = option(None, "resize to this many pixels", "N", fixed=True, least=1)

    @property
    def decodes_images(self) -> bool:
        return self.image_size is not None
