"""A video file as unlabelled images."""

import io

from PIL import Image
from pydantic import PositiveInt

from adakit import DataRequest, Dataset, InputError, Sample, open_file, require
from adakit_plugins.readers.frames import Frames, most_frames

_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv")
_JPEG_QUALITY = 95  # loses less than the video's own compression has


def read(request: DataRequest, frames: PositiveInt | None = None) -> Dataset | None:
    """Takes at most `frames` frames, evenly spaced: by default 2,000 to train on, and all of them to predict."""
    if request.path.suffix.lower() not in _SUFFIXES or request.path.is_dir():
        return None
    request.refuse_part()
    cv2 = require("cv2", "opencv", f"Reading the video {request.location}")
    capture = cv2.VideoCapture(request.location)

    def as_jpeg() -> bytes:
        stream, pixels = io.BytesIO(), cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB)
        Image.fromarray(pixels).save(stream, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
        return stream.getvalue()

    store = Frames(most_frames(request, frames), expected=int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
    while capture.grab():
        store.offer(as_jpeg)
    capture.release()
    if not store.kept:
        raise InputError(f"{request.location} is damaged, or not a video that OpenCV can decode.")
    return Dataset(
        f"video, {len(store.kept)} of its {store.offered} frames",
        [Sample(f"{request.location}#{number:06}") for number in store.kept],
        open_image=lambda name: open_file(str(store.file(int(name.rpartition("#")[2])))),
    )
