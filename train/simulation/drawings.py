"""Named pictures that need no download and no licence: a coloured object on a pale ground."""

import math
import random
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from PIL import Image, ImageDraw

from cogstream.stream.errors import InputError
from cogstream.stream.pictures import Picture

Points = Sequence[tuple[float, float]]
Colour = tuple[int, ...]
SIZE = 384  # pixels: more than any backbone reads
WHITE, INK = (255, 255, 255), (38, 40, 52)
COLOURS = {
    "red": (222, 45, 48), "orange": (248, 140, 30), "yellow": (250, 212, 40), "green": (58, 168, 72),
    "turquoise": (40, 200, 196), "blue": (44, 104, 226), "purple": (138, 68, 204), "pink": (250, 136, 190),
    "brown": (138, 88, 50), "grey": (134, 140, 150),
}  # fmt: skip


def _path(*xy: float) -> Points:
    return list(zip(xy[::2], xy[1::2], strict=True))


def _box(left: float, top: float, right: float, bottom: float) -> Points:
    return _path(left, top, right, top, right, bottom, left, bottom)


def _oval(x: float, y: float, rx: float, ry: float = 0, start: int = 0, stop: int = 360) -> Points:
    angles = [math.radians(start + (stop - start) * step / 40) for step in range(41)]
    return [(x + rx * math.cos(angle), y + (ry or rx) * math.sin(angle)) for angle in angles]


def _star(n: int, outer: float, inner: float) -> Points:
    corners = [((inner if k % 2 else outer), k * math.pi / n) for k in range(2 * n)]
    return [(radius * math.sin(angle), -radius * math.cos(angle)) for radius, angle in corners]


def _mirrored(half: Points) -> Points:
    return [*half, *((-x, y) for x, y in reversed(half))]


def _pair(tone: str, points: Points) -> list[tuple[str, Points]]:
    return [(tone, points), (tone, [(-x, y) for x, y in points])]


_HEART = [
    (5.6 * math.sin(t) ** 3, -(4.6 * math.cos(t) - 1.8 * math.cos(2 * t) - 0.7 * math.cos(3 * t)) - 0.6)
    for t in (step * math.pi / 30 for step in range(60))
]
_PETALS = [_oval(2.2 * math.cos(k * math.pi / 3), 2.2 * math.sin(k * math.pi / 3) - 2, 1.5) for k in range(6)]

# Each object is a list of (tone, outline), back to front, in a square from -6 to 6 with y downward.
# fmt: off
OBJECTS: dict[str, list[tuple[str, Points]]] = {
    "star": [("main", _star(5, 6.2, 2.7)), ("light", _star(5, 2.6, 1.1))],
    "house": [("dark", _box(2.2, -5, 3.5, -2)), ("main", _box(-4.4, -1, 4.4, 5)),
              ("dark", _path(-5.8, -1, 0, -5.6, 5.8, -1)), ("dark", _box(-3, 1, -0.7, 5)),
              ("white", _box(0.8, 0.6, 3.2, 3))],
    "fish": [("dark", _path(2.5, 0, 6, -3, 5.2, 0, 6, 3)), ("dark", _path(-2.5, -2, 0.8, -4.6, 1.4, -1.5)),
             ("main", _oval(-1.2, 0, 4.6, 3)), ("light", _path(-1.4, 0.4, 1.2, -0.5, 1, 1.8)),
             ("white", _oval(-3.5, -0.7, 0.8)), ("ink", _oval(-3.6, -0.7, 0.3))],
    "heart": [("main", _HEART), ("light", _oval(-3, -2.2, 1, 0.8))],
    "car": [("main", _path(-6, 2, -6, -0.2, -3.6, -0.8, -2.2, -3.4, 2.6, -3.4, 4.2, -0.8, 6, -0.5, 6, 2)),
            ("white", _path(-2.7, -0.8, -1.7, -2.7, -0.1, -2.7, -0.1, -0.8)),
            ("white", _path(0.5, -0.8, 0.5, -2.7, 2.2, -2.7, 3.3, -0.8)),
            *_pair("ink", _oval(3.3, 2.1, 1.5)), *_pair("white", _oval(3.3, 2.1, 0.7))],
    "tree": [("dark", _box(-0.8, 3, 0.8, 6)), ("main", _path(-5, 3.8, 0, -2, 5, 3.8)),
             ("main", _path(-4, 0.8, 0, -4, 4, 0.8)), ("light", _path(-2.8, -2.2, 0, -6, 2.8, -2.2))],
    "flower": [("dark", _box(-0.3, 0, 0.3, 6)), *_pair("dark", _path(0.3, 5.4, 1.4, 3.2, 3.6, 2.6, 2.6, 4.8)),
               *(("main", petal) for petal in _PETALS), ("white", _oval(0, -2, 1.4))],
    "boat": [("ink", _box(-0.1, -6, 0.1, 3)), ("main", _path(0.5, -5.6, 5, 1.8, 0.5, 1.8)),
             ("light", _path(-0.5, -4, -4.2, 1.8, -0.5, 1.8)), ("main", _path(-5.8, 2.7, 5.8, 2.7, 4, 5.2, -4, 5.2))],
    "moon": [("main", [*_oval(0.8, 0, 5.6, 0, 60, 300), *_oval(3.6, 0, 4.3, 4.85, 270, 90)]),
             ("light", _oval(-2.8, -1, 0.8)), ("light", _oval(-1.8, 2.6, 0.6))],
    "sun": [("light", _star(12, 6.2, 3.9)), ("main", _oval(0, 0, 3.5))],
    "umbrella": [("dark", [(0.3, -6), *_oval(-1.1, 4.4, 1.4, 0, 0, 180), *_oval(-1.1, 4.4, 0.8, 0, 180, 0),
                           (-0.3, -6)]),
                 ("main", [*_oval(0, 0, 6, 5, 180, 360), (-6, 0)]), ("light", _oval(0, 0, 2.2, 5, 180, 360))],
    "balloon": [("ink", _path(0, 3, 0.6, 4.4, -0.3, 6.2, 0.6, 4.4)), ("dark", _path(0, 2, 0.8, 3.3, -0.8, 3.3)),
                ("main", _oval(0, -1.8, 3.7, 4.3)), ("light", _oval(-1.5, -3.4, 0.7, 1.1))],
    "key": [("dark", _box(2.6, 0, 3.6, 2.4)), ("dark", _box(4.5, 0, 5.5, 3)), ("main", _box(-1, -0.8, 6, 0.8)),
            ("main", _oval(-3.1, 0, 3)), ("ground", _oval(-3.6, 0, 1.2))],
    "cup": [("dark", _oval(3, 0, 2.7)), ("ground", _oval(3, 0, 1.5)),
            ("main", [(3, -3.6), *_oval(-1, 3, 4, 1.6, 0, 180), (-5, -3.6)]), ("light", _oval(-1, -3.6, 4, 1.1))],
    "rocket": [("white", _path(-1.1, 3.6, 0, 6.3, 1.1, 3.6)), *_pair("dark", _path(1.8, 0.4, 4, 3, 4, 5.2, 1.4, 3.2)),
               ("main", _mirrored(_path(0, -6.3, 1.3, -4.8, 2, -3, 2.3, -0.5, 2.1, 1.8, 1.5, 3.8))),
               ("white", _oval(0, -1.6, 1.1))],
    "butterfly": [*_pair("dark", _oval(2.4, 2.6, 2.2, 2.4)), *_pair("main", _oval(3.1, -1.6, 2.9, 3)),
                  *_pair("light", _oval(3.5, -1.9, 1.2)), *_pair("ink", _path(0, -2.6, 0.9, -5.4)),
                  ("ink", _oval(0, 0.4, 0.55, 3.6))],
    "mushroom": [("white", _mirrored(_path(1.4, 0, 2, 4.6, 1.5, 5.4))), ("main", _oval(0, 0.6, 5.8, 5.8, 180, 360)),
                 ("white", _oval(0, -3.1, 1)), *_pair("white", _oval(3.1, -1.2, 0.9))],
    "crown": [("main", _mirrored(_path(0, -4, 2.4, 0, 5.2, -3, 4.3, 3))), ("dark", _box(-4.4, 2.6, 4.4, 4.3)),
              ("light", _oval(0, -4.2, 0.8)), *_pair("light", _oval(5.2, -3.1, 0.8)), ("white", _oval(0, 0.8, 0.8))],
    "bell": [("dark", _oval(0, -5, 0.9)), ("dark", _oval(0, 4.4, 1.3)),
             ("main", [*_oval(0, -1.2, 3.3, 3.4, 180, 360), *_path(3.7, 1.6, 5, 3.2, -5, 3.2, -3.7, 1.6)]),
             ("light", _box(-5.1, 3, 5.1, 4))],
    "cat": [*_pair("dark", _path(1.2, -3, 4.6, -5.6, 4.7, -0.6)), ("main", _oval(0, 0.6, 5, 4.3)),
            *_pair("white", _oval(2, -0.3, 1)), *_pair("ink", _oval(2, -0.3, 0.25, 0.7)),
            ("ink", _path(-0.5, 1.5, 0.5, 1.5, 0, 2.2)), *_pair("ink", _path(6, 1.2, 2.4, 2, 5.8, 3.2, 2.4, 2))],
    "bird": [("ink", _path(-0.6, 3, -0.6, 5.4, -1.6, 5.4, -0.6, 5.4)), ("dark", _path(2, 2, 6.2, -2, 5.8, 1.2)),
             ("main", _oval(0, 1, 4, 2.8)), ("white", _path(-4.4, -3.2, -6.3, -2.3, -4.4, -1.6)),
             ("main", _oval(-2.7, -2.4, 2.1)), ("light", _oval(0.6, 0.3, 2.4, 2, 0, 180)),
             ("ink", _oval(-3.2, -2.8, 0.3))],
    "diamond": [("main", _mirrored(_path(3.2, -4.2, 5.8, -1.2, 0, 5.4))),
                ("light", _mirrored(_path(3.2, -4.2, 5.8, -1.2))), ("dark", _path(-2.2, -1.2, 2.2, -1.2, 0, 5.4)),
                ("main", _path(-2.2, -1.2, 0, -4.2, 2.2, -1.2))],
    "shirt": [("main", _mirrored(_path(0, -3.4, 1.2, -3.8, 1.8, -4.8, 3.6, -4.3, 6, -1.6, 4.4, 0, 3.2, -1.2, 3.2, 5))),
              ("light", _box(-3.2, 0.6, 3.2, 2))],
    "bottle": [("main", _mirrored(_path(0.9, -5, 0.9, -3, 2.4, -1, 2.4, 5.5, 2, 6))), ("dark", _box(-1.1, -6, 1.1, -5)),
               ("white", _box(-2.4, 1, 2.4, 3.6))],
}
# fmt: on
N_CONCEPTS = len(COLOURS) * len(OBJECTS)


def draw_pictures(folder: str | Path, n_concepts: int, per_concept: int, seed: int = 0) -> list[Picture]:
    """Draw `per_concept` pictures of each of `n_concepts` concepts, as `folder/red star/1.jpg` and so on.

    They are returned concept by concept in a shuffled order, so that any stretch mixes colours and objects.
    """
    if not 1 <= n_concepts <= N_CONCEPTS:
        raise InputError(f"Cannot draw {n_concepts} concepts: choose from 1 to {N_CONCEPTS}.")
    concepts = [(colour, name) for colour in COLOURS for name in OBJECTS]
    random.Random(seed).shuffle(concepts)
    pictures = []
    for colour, name in concepts[:n_concepts]:
        concept = f"{colour} {name}"
        Path(folder, concept).mkdir(parents=True, exist_ok=True)
        for number in range(1, per_concept + 1):
            picture = Picture(Path(folder, concept, f"{number}.jpg"), f"{concept}/{number}", concept)
            _draw(name, COLOURS[colour], random.Random(f"{seed} {picture.id}")).save(picture.path, quality=92)
            pictures.append(picture)
    return pictures


def _mix(a: Colour, b: Colour, share: float) -> Colour:
    return tuple(round(x + (y - x) * share) for x, y in zip(a, b, strict=True))


def _draw(name: str, colour: Colour, rng: random.Random) -> Image.Image:
    side = 2 * SIZE  # Pillow does not smooth edges, so draw large and reduce
    main = _mix(colour, rng.choice([WHITE, INK]), rng.uniform(0, 0.12))
    ground = tuple(rng.randint(236, 250) for _ in range(3))
    tones = {"main": main, "dark": _mix(main, INK, 0.3), "light": _mix(main, WHITE, 0.5), "ground": ground}
    tones |= {"white": WHITE, "ink": INK}
    image = Image.new("RGB", (side, side), _mix(ground, main, rng.uniform(0.12, 0.25)))
    pen = ImageDraw.Draw(image)
    _disc(pen, side / 2, side / 2, side * rng.uniform(0.42, 0.47), ground)

    turn = rng.uniform(0.053, 0.064) * side * complex(math.cos(tilt := rng.uniform(-0.25, 0.25)), math.sin(tilt))
    centre = complex(rng.uniform(0.47, 0.53), rng.uniform(0.47, 0.53)) * side
    stretch, width = rng.choice([-1, 1]) * rng.uniform(0.92, 1.06), rng.choice([7, 9, 11])
    for tone, outline in OBJECTS[name]:
        points = [((z := centre + turn * complex(x * stretch, y)).real, z.imag) for x, y in outline]
        pen.polygon(points, tones[tone])
        for start, end in pairwise([*points, points[0]]):
            pen.line([start, end], INK, width)
            _disc(pen, *start, width / 2 - 0.5, INK)
    return image.reduce(2)


def _disc(pen: ImageDraw.ImageDraw, x: float, y: float, radius: float, colour: Colour) -> None:
    pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour)
