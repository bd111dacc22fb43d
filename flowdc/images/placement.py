"""Where the host's picture lies in a copy that was resized, cropped, padded or turned."""

from typing import NamedTuple

import msgspec

Box = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the picture

_DIGITS = 7  # a thousandth of a pixel, in a picture of 10,000


class Placement(NamedTuple):
    """The point (x, y) lies at (a x + b y + c, d x + e y + f) in the copy.

    Both are shares of the width and height, before any EXIF orientation.
    """

    a: float
    b: float
    c: float
    d: float
    e: float
    f: float

    @classmethod
    def from_json(cls, text: str) -> "Placement":
        return msgspec.json.decode(text, type=cls)

    def to_json(self) -> str:
        return msgspec.json.encode([round(number, _DIGITS) for number in self]).decode()

    def then(self, later: "Placement") -> "Placement":
        """The placement in a copy of the copy."""
        a, b, _, d, e, _ = later
        c, f = later.point(self.c, self.f)
        x_row = a * self.a + b * self.d, a * self.b + b * self.e, c
        y_row = d * self.a + e * self.d, d * self.b + e * self.e, f
        return Placement(*x_row, *y_row)

    def point(self, x: float, y: float) -> tuple[float, float]:
        return self.a * x + self.b * y + self.c, self.d * x + self.e * y + self.f

    def box(self, box: Box) -> Box:
        """It may lie partly or wholly outside a cropped copy."""
        xs, ys = zip(self.point(*box[:2]), self.point(*box[2:]), strict=True)
        return min(xs), min(ys), max(xs), max(ys)


UNMOVED = Placement(1, 0, 0, 0, 1, 0)


def placement_box(transform: str | None) -> Box | None:
    """Where the whole of the host's picture lies, by a ledger's `box_transform`."""
    return Placement.from_json(transform).box((0, 0, 1, 1)) if transform else None
