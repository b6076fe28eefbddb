"""Synthetic street scenes: 20 places with free-space masks, under five kinds of light."""

import functools

import numpy as np
from PIL import Image, ImageDraw

from adakit import DataRequest, Dataset, Sample, unknown

PLACES, HEIGHT, WIDTH = 20, 64, 96
_FRAMES = {"train": 8, "test": 4}
_SUPERSAMPLING = 2
# The sky, the gain of each channel, gamma, the depth of shadows, sensor noise, and the road's glare.
_LIGHTS = {
    "overcast": ((190, 195, 200), (1.0, 1.0, 1.0), 1.0, 0.0, 0.01, 0.0),
    "sunny": ((90, 150, 235), (1.3, 1.2, 1.0), 1.15, 0.55, 0.01, 0.1),
    "evening": ((250, 200, 180), (0.8, 0.55, 0.45), 1.15, 0.3, 0.02, 0.7),
    "dusk": ((110, 120, 170), (0.55, 0.55, 0.63), 1.15, 0.15, 0.02, 0.25),  # halfway from overcast to night
    "night": ((60, 70, 140), (0.3, 0.3, 0.4), 1.3, 0.3, 0.03, 0.5),
}


def read(request: DataRequest) -> Dataset | None:
    reader, _, name = request.location.partition(":")
    if reader != "scenes":
        return None
    light, _, request.part = (piece or None for piece in name.partition(":"))
    if light not in _LIGHTS:
        raise unknown("light", light or "", _LIGHTS)
    part = request.choose_part(_FRAMES)
    names = {
        f"scenes/{light}/{part}/{place}_{frame}": place for place in range(PLACES) for frame in range(_FRAMES[part])
    }
    return Dataset(
        f"synthetic street scenes, {light}, {part} part",
        [Sample(name, f"place_{place:02}", name) for name, place in names.items()],
        legend={0: "obstacle", 1: "free"},
        open_image=lambda name: Image.fromarray(_scene(name)[0]),
        open_mask=lambda name: _scene(name)[1],
        synthetic=True,
    )


@functools.lru_cache(maxsize=1024)
def _scene(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The place fixes the street. The viewpoint, cars and shadows differ in every frame, part and light."""
    _, light, _, numbers = name.split("/")
    sky, gain, gamma, shadow, noise, glare = _LIGHTS[light]
    place, frame = np.random.default_rng(int(numbers.split("_")[0])), np.random.default_rng(list(name.encode()))
    size = WIDTH * _SUPERSAMPLING, HEIGHT * _SUPERSAMPLING
    picture, mask, shade = Image.new("RGB", size, sky), Image.new("L", size), Image.new("L", size)
    zoom, pan = frame.uniform(1, 1.15), frame.uniform(-0.06, 0.06, 2)

    def at(*points: tuple[float, float]) -> list[float]:
        return (((np.array(points) - 0.5) * zoom + 0.5 + pan) * size).ravel().tolist()

    def paint(points: list[float], colour: np.ndarray | tuple[int, int, int], free: int = 0) -> None:
        ImageDraw.Draw(picture).polygon(points, tuple(int(value) for value in colour))
        ImageDraw.Draw(mask).polygon(points, free)

    def box(left: float, top: float, width: float, height: float) -> list[float]:
        return at((left, top), (left + width, top), (left + width, top + height), (left, top + height))

    horizon, vanishing, breadth = place.uniform(0.42, 0.55), place.uniform(0.3, 0.7), place.uniform(0.4, 0.7)
    paint(box(-0.2, horizon, 1.4, 0.8), place.integers((90, 125, 60), (150, 170, 110)))
    lane = frame.uniform(0.1, 0.9)
    road = (vanishing - 0.06, horizon), (vanishing + 0.06, horizon), (lane + breadth, 1.2), (lane - breadth, 1.2)
    paint(at(*road), (1 - glare) * frame.integers(75, 105) + glare * np.array(sky), free=1)
    paint(at((vanishing, horizon + 0.05), (lane + 0.01, 1.2), (lane - 0.01, 1.2)), (215, 215, 205), free=1)
    left = -0.15
    while left < 1.15:
        width, height, colour = place.uniform(0.1, 0.24), place.uniform(0.12, 0.42), place.integers(70, 210, 3)
        paint(box(left, horizon - height, width, height), colour)
        for x in np.arange(left + 0.02, left + width - 0.03, place.uniform(0.04, 0.08)):
            for y in np.arange(horizon - height + 0.03, horizon - 0.05, 0.08):
                lamp = light == "night" or (light == "dusk" and frame.random() < 0.5)
                paint(box(x, y, 0.02, 0.04), (255, 240, 150) if lamp else colour // 2)
        left += width + place.uniform(0, 0.06)
    for depth in np.sort(frame.uniform(0.15, 0.7, frame.integers(0, 4))):
        x, y = vanishing + depth * frame.uniform(-0.5, 0.3), horizon + depth * 0.5
        paint(box(x, y - depth * 0.28, depth * 0.3, depth * 0.28), frame.integers(30, 220, 3))
        paint(box(x + depth * 0.04, y - depth * 0.25, depth * 0.22, depth * 0.09), (40, 50, 60))
    for x, y, width in frame.uniform((-0.2, horizon, 0.2), (0.8, 1.0, 0.6), (3, 3)):
        ImageDraw.Draw(shade).polygon(at((x, y), (x + width, y + 0.04), (x + width, y + 0.14), (x, y + 0.12)), 255)

    lit = 1 - shadow * np.asarray(shade.reduce(_SUPERSAMPLING))[..., None] / 255
    pixels = (np.asarray(picture.reduce(_SUPERSAMPLING)) / 255 * lit) ** gamma * gain * frame.uniform(0.9, 1.1)
    pixels = (255 * (pixels + frame.normal(0, noise, pixels.shape)).clip(0, 1)).astype(np.uint8)
    return pixels, np.asarray(mask.resize((WIDTH, HEIGHT), Image.Resampling.NEAREST))
