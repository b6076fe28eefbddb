"""A video file as unlabelled images."""

import sys
import tempfile
from pathlib import Path

from PIL import Image
from pydantic import PositiveInt

from adakit import DataRequest, Dataset, InputError, Sample, open_file, require

_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv")
_FRAMES_TO_TRAIN_ON = 2000  # neighbouring frames add little


def read(request: DataRequest, frames: PositiveInt | None = None) -> Dataset | None:
    """Takes at most `frames` frames, evenly spaced: by default 2,000 to train on, and all of them to predict.

    They wait on disk, since seeking in a video is slow and inexact.
    """
    if request.path.suffix.lower() not in _SUFFIXES or request.path.is_dir():
        return None
    frames = frames or (sys.maxsize if request.role == "all" else _FRAMES_TO_TRAIN_ON)
    request.refuse_part()
    cv2 = require("cv2", "opencv", f"Reading the video {request.location}")
    capture = cv2.VideoCapture(request.location)
    store = tempfile.TemporaryDirectory(prefix="adakit-frames-")
    stride = max(1, -(-int(capture.get(cv2.CAP_PROP_FRAME_COUNT)) // frames))
    kept, count = [], 0
    while capture.grab():
        if count % stride == 0:
            pixels = cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB)
            Image.fromarray(pixels).save(Path(store.name, f"{count:06}"), "JPEG", quality=95, subsampling=0)
            kept.append(count)
        if len(kept) > frames:  # the header's count was wrong or missing
            kept, stride = kept[::2], 2 * stride
        count += 1
    capture.release()
    if not kept:
        raise InputError(f"{request.location} is damaged, or not a video that OpenCV can decode.")
    return Dataset(
        f"video, {len(kept)} of its {count} frames",
        [Sample(f"{request.location}#{number:06}") for number in kept],
        open_image=lambda name: open_file(str(Path(store.name, name.rpartition("#")[2]))),
    )
