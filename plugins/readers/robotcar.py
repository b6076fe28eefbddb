"""A traversal of the Oxford RobotCar data set. Places are equal stretches of the source's route."""

import csv
import functools
import re
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image
from pydantic import Field, PositiveFloat

from adakit import DataRequest, Dataset, InputError, Sample, open_file, read_text, require

Camera = Literal["stereo/centre", "stereo/left", "stereo/right", "mono_left", "mono_right", "mono_rear"]
_LONGEST_GAP_MICROSECONDS = 1_000_000  # a position farther from its frame says little about it
_ROUTE_STEP_METRES = 1.0


def read(
    request: DataRequest,
    camera: Camera = "stereo/centre",
    places: Annotated[int, Field(ge=2)] = 20,
    reach: PositiveFloat = 20.0,
) -> Dataset | None:
    """A frame takes the place of the nearest point of the source's route, if that is within `reach` metres."""
    frame = re.compile(rf"(?:.*/)?(?:{camera})/(\d+)\.png")
    prefix = "/".join(request.path.parts[-2:]) + "/"  # the path may be the camera's own folder
    times = {name: int(match[1]) for name in request.files if (match := frame.fullmatch(prefix + name))}
    if not times:
        return None
    request.refuse_part()
    cv2 = require("cv2", "opencv", f"Demosaicing the RobotCar images in {request.location}")
    pattern = cv2.COLOR_BayerGBRG2RGB if camera.startswith("stereo") else cv2.COLOR_BayerRGGB2RGB
    samples = [Sample(request.full(name)) for name in times]
    dataset = Dataset(f"RobotCar traversal, {camera}", samples, open_image=functools.partial(_developed, cv2, pattern))
    if not request.labelled:
        return dataset
    positions = _positions(request.path / "gps" / "ins.csv", np.array(list(times.values())))
    located = np.isfinite(positions).all(1)
    route = dataset.memo["robotcar"] = request.memo.get("robotcar") or _route(positions[located], places)

    from sklearn.neighbors import KDTree

    distances, nearest = KDTree(route["points"]).query(np.nan_to_num(positions))
    for sample, index in zip(samples, nearest[:, 0], strict=True):
        sample.label = f"place_{route['places'][index]:02}"
    dataset.samples = [each for each, kept in zip(samples, located & (distances[:, 0] <= reach), strict=True) if kept]
    if len(dataset.samples) < len(samples):
        (dataset.notes if dataset.samples else dataset.problems).append(
            f"{request.location}: {len(samples) - len(dataset.samples)} of {len(samples)} frames have no position "
            f"within {reach:g} m of the source's route, and are left out."
        )
    return dataset


def _developed(cv2: Any, pattern: int, path: str) -> Image.Image:
    with open_file(path) as raw:
        return Image.fromarray(cv2.cvtColor(np.asarray(raw), pattern)) if raw.mode == "L" else raw.copy()


def _positions(ins_file: Any, times: np.ndarray) -> np.ndarray:
    """Northing and easting at each time; NaN where the log has no entry nearby."""
    rows = csv.DictReader(read_text(ins_file).splitlines())
    try:
        log = np.array(sorted([float(row[key]) for key in ("timestamp", "northing", "easting")] for row in rows))
        positions = np.stack([np.interp(times, log[:, 0], log[:, axis]) for axis in (1, 2)], 1)
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise InputError(f"{ins_file}, line {rows.line_num}: expected timestamp, northing and easting.") from error
    after = np.searchsorted(log[:, 0], times).clip(max=len(log) - 1)
    gap = np.minimum(abs(log[after, 0] - times), abs(log[(after - 1).clip(0), 0] - times))
    positions[gap > _LONGEST_GAP_MICROSECONDS] = np.nan
    if np.isnan(positions).all():
        raise InputError(f"{ins_file} covers none of the images' timestamps.")
    return positions


def _route(positions: np.ndarray, places: int) -> dict[str, Any]:
    """Points about a metre apart, so that jitter while the car stands adds no distance."""
    points = [positions[0]]
    for position in positions:
        if np.linalg.norm(position - points[-1]) >= _ROUTE_STEP_METRES:
            points.append(position)
    travelled = np.concatenate([[0], np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()])
    stretches = (places * travelled / max(travelled[-1], _ROUTE_STEP_METRES)).astype(int).clip(max=places - 1)
    return {"points": np.round(points, 2).tolist(), "places": stretches.tolist()}
