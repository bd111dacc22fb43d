"""Small nature pictures, drawn from a seed."""

import io
import math
from collections.abc import Callable, Iterable
from random import Random

from PIL import Image, ImageDraw, ImageOps

Colour = tuple[int, int, int]
Point = tuple[float, float]

_SIZES = ((192, 144), (160, 160), (144, 192), (208, 144))
_OVERSAMPLING = 2  # Pillow draws without anti-aliasing
_INK: Colour = (38, 32, 40)
_CREAM: Colour = (250, 245, 230)


class _Pen:
    """Draws a subject that spans -1 to 1, somewhere near the middle and slightly turned."""

    def __init__(self, image: Image.Image, random: Random) -> None:
        self._draw = ImageDraw.Draw(image)
        self._random = random
        self._scale = min(image.size) * random.uniform(0.32, 0.44)
        self._x, self._y = (side * random.uniform(0.43, 0.57) for side in image.size)
        self._turn = random.uniform(-0.35, 0.35)
        self._mirror = random.choice((-1, 1))

    def vary(self, colour: Colour) -> Colour:
        red, green, blue = (min(255, max(0, c + self._random.randint(-18, 18))) for c in colour)
        return red, green, blue

    def shape(self, points: Iterable[Point], colour: Colour) -> None:
        turned = (_rotate((x * self._mirror, y), self._turn) for x, y in points)
        self._draw.polygon(
            [(self._x + x * self._scale, self._y + y * self._scale) for x, y in turned], colour
        )

    def oval(
        self, centre: Point, radii: Point, colour: Colour, turn: float = 0, arc: float = math.tau
    ) -> None:
        angles = (-arc * step / 32 for step in range(33))
        rim = (_rotate((radii[0] * math.cos(a), radii[1] * math.sin(a)), turn) for a in angles)
        self.shape(((centre[0] + x, centre[1] + y) for x, y in rim), colour)

    def dot(self, centre: Point, radius: float, colour: Colour) -> None:
        self.oval(centre, (radius, radius), colour)


def _rotate(point: Point, angle: float) -> Point:
    cos, sin = math.cos(angle), math.sin(angle)
    return point[0] * cos - point[1] * sin, point[0] * sin + point[1] * cos


def _butterfly(pen: _Pen) -> None:
    upper, lower = pen.vary((120, 84, 226)), pen.vary((214, 104, 208))
    for side in (-1, 1):
        pen.oval((0.38 * side, 0.36), (0.44, 0.3), lower, 0.8 * side)
        pen.oval((0.52 * side, -0.28), (0.58, 0.38), upper, -0.6 * side)
        pen.dot((0.66 * side, -0.38), 0.13, _CREAM)
        pen.dot((0.46 * side, 0.46), 0.08, _CREAM)
        pen.oval((0.11 * side, -0.64), (0.22, 0.015), _INK, -1.1 * side)
    pen.oval((0, 0.04), (0.08, 0.52), _INK)


def _fern(pen: _Pen) -> None:
    green = pen.vary((30, 120, 66))
    pen.oval((0, 0.1), (0.03, 1.1), green)
    for step in range(8):
        length = 0.4 - 0.042 * step
        for side in (-1, 1):
            centre = (0.92 * length * side, 0.62 - 0.215 * step)
            pen.oval(centre, (length, 0.085), pen.vary(green), -0.4 * side)


def _fish(pen: _Pen) -> None:
    body, fin = pen.vary((250, 134, 44)), pen.vary((226, 88, 36))
    pen.shape([(-0.5, 0), (-1.1, -0.46), (-0.94, 0), (-1.1, 0.46)], fin)
    pen.oval((0, -0.42), (0.4, 0.2), fin, 0.2)
    pen.oval((0.1, 0), (0.8, 0.46), body)
    pen.oval((0.26, 0), (0.08, 0.45), _CREAM)
    pen.oval((-0.24, 0), (0.07, 0.41), _CREAM)
    pen.dot((0.58, -0.1), 0.07, _INK)


def _ladybird(pen: _Pen) -> None:
    for turn in (-0.55, 0, 0.55):
        pen.oval((0, 0.1), (0.95, 0.035), _INK, turn)
    pen.dot((0, -0.62), 0.32, _INK)
    pen.oval((0, 0.12), (0.7, 0.76), pen.vary((222, 44, 48)))
    pen.oval((0, 0.12), (0.025, 0.76), _INK)
    for side in (-1, 1):
        pen.dot((0.13 * side, -0.76), 0.06, _CREAM)
        for x, y in ((0.28, -0.24), (0.44, 0.16), (0.24, 0.52)):
            pen.dot((x * side, y), 0.125, _INK)


def _mushroom(pen: _Pen) -> None:
    pen.oval((0, 0.92), (0.66, 0.12), pen.vary((96, 128, 70)))
    pen.oval((0, 0.38), (0.24, 0.58), pen.vary((236, 226, 204)))
    pen.oval((0, 0.02), (0.92, 0.8), pen.vary((150, 84, 48)), arc=math.pi)
    for x, y, radius in ((-0.52, -0.2, 0.11), (-0.12, -0.5, 0.13), (0.3, -0.22, 0.14)):
        pen.dot((x, y), radius, _CREAM)


def _sunflower(pen: _Pen) -> None:
    yellow = pen.vary((248, 196, 30))
    pen.oval((0, 1.2), (0.06, 1.1), pen.vary((58, 132, 62)))
    for step in range(14):
        turn = math.tau * step / 14
        pen.oval(_rotate((0.6, 0), turn), (0.38, 0.14), pen.vary(yellow), turn)
    pen.dot((0, 0), 0.38, pen.vary((104, 62, 30)))
    pen.dot((0, 0), 0.22, pen.vary((70, 42, 26)))


_SUBJECTS: dict[str, Callable[[_Pen], None]] = {
    "sunflower": _sunflower,
    "butterfly": _butterfly,
    "fish": _fish,
    "ladybird": _ladybird,
    "mushroom": _mushroom,
    "fern": _fern,
}
SUBJECTS = tuple(_SUBJECTS)

# Any subject may have any backdrop, so a model has to look at the subject.
BACKDROPS: dict[str, tuple[Colour, Colour]] = {
    "at dawn": ((255, 214, 186), (226, 200, 236)),
    "at noon": ((150, 204, 244), (226, 244, 250)),
    "in spring": ((206, 236, 232), (178, 218, 150)),
    "in the mist": ((222, 228, 234), (168, 192, 200)),
}


def draw_picture(subject: str, backdrop: str, seed: int, file_format: str) -> bytes:
    random = Random(seed)
    width, height = (side * _OVERSAMPLING for side in random.choice(_SIZES))
    fade = Image.linear_gradient("L").resize((1, height))
    column = ImageOps.colorize(fade, *BACKDROPS[backdrop])
    image = column.resize((width, height), Image.Resampling.NEAREST)
    lights = ImageDraw.Draw(image, "RGBA")
    for _ in range(5):
        x, y, size = random.randrange(width), random.randrange(height), random.randint(24, 90)
        lights.ellipse((x - size, y - size, x, y), (255, 255, 255, 48))
    _SUBJECTS[subject](_Pen(image, random))
    return _encode(image.reduce(_OVERSAMPLING), file_format)


def draw_placeholder() -> bytes:
    """What some hosts send, with status 200, for a photo that has been removed."""
    image = Image.new("RGB", (160, 160), (226, 228, 232))
    ImageDraw.Draw(image).text((80, 80), "removed", (110, 114, 122), anchor="mm", font_size=30)
    return _encode(image, "JPEG")


def _encode(image: Image.Image, file_format: str) -> bytes:
    file = io.BytesIO()
    image.save(file, file_format, quality=88, compress_level=1)
    return file.getvalue()
