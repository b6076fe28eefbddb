"""One camera of a ROS 1 bag, a ROS 2 bag or an MCAP file, as unlabelled images. ROS need not be installed."""

from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from natsort import natsorted
from PIL import Image
from pydantic import PositiveInt

from adakit import DataRequest, Dataset, InputError, Sample, is_image, require
from adakit_plugins.readers.frames import Frames, most_frames

if TYPE_CHECKING:
    from adakit_plugins.readers.ros_messages import Message

_SUFFIXES = (".bag", ".mcap", ".db3")
_ROS2_INDEX = "metadata.yaml"


def read(request: DataRequest, frames: PositiveInt | None = None) -> Dataset | None:
    """Takes at most `frames` frames, evenly spaced: by default 2,000 to train on, and all of them to predict."""
    if not (files := _files_of(request)):
        return None
    for module in ("rosbags", "mcap"):
        require(module, "ros", f"Reading the recording {request.location}")
    from adakit_plugins.readers.ros_images import KINDS, picture_of
    from adakit_plugins.readers.ros_messages import messages_of

    store, times = Frames(most_frames(request, frames)), array("q")
    damage: list[str] = []
    topics: dict[str, tuple[str, bool]] = {}
    for file in files:
        messages = (message for message in messages_of(file) if message.kind in KINDS)
        while message := _next_or_damage(messages, file, damage):
            topics.setdefault(message.topic, (message.kind, message.is_ros1))
            is_wanted = _is_same(message.topic, request.part) if request.part else len(topics) == 1
            if is_wanted:
                store.offer(message.content.__bytes__)
                times.append(message.time)
    topic = _chosen_topic(request, list(topics), damage)

    def open_image(name: str) -> Image.Image:
        return picture_of(store.file(int(name.rpartition("/")[2])).read_bytes(), *topics[topic])

    return Dataset(
        f"recording of {topic}, {len(store.kept):,} of its {store.offered:,} frames",
        [Sample(f"{request.location}#{topic}/{number:06}", time=times[number]) for number in store.kept],
        open_image=open_image,
        notes=[f"{cause}. The frames before that are used." for cause in damage],
    )


def _files_of(request: DataRequest) -> list[Path]:
    """A folder is a recording if it holds such files and no images. They may be the parts of one."""
    if not request.path.is_dir():
        return [request.path] if request.path.suffix.lower() in _SUFFIXES else []
    files = natsorted(name for name in request.files if "/" not in name and name.lower().endswith(_SUFFIXES))
    if any(map(is_image, request.files)):
        return []
    is_compressed = _ROS2_INDEX in request.files and any(name.endswith(".zstd") for name in request.files)
    needs_index = is_compressed or (_ROS2_INDEX in request.files and any(name.endswith(".db3") for name in files))
    return [request.path] if needs_index else [request.path / name for name in files]


def _next_or_damage(messages: "Iterator[Message]", file: Path, damage: list[str]) -> "Message | None":
    try:
        return next(messages, None)
    except Exception as error:  # each format and compression has errors of its own
        damage.append(f"{file} was cut off or is damaged ({str(error).rstrip('.') or 'it ends early'})")
        return None


def _is_same(topic: str, other: str) -> bool:
    return topic.strip("/") == other.strip("/")


def _chosen_topic(request: DataRequest, topics: list[str], damage: list[str]) -> str:
    if not topics:
        raise InputError(f"{damage[0]}, before any frame." if damage else f"{request.location} has no topic of images.")
    fitting = [topic for topic in topics if request.part is None or _is_same(topic, request.part)]
    if len(fitting) != 1:
        example = f"{request.location}:{topics[0]}"
        raise InputError(f"{request.location} has the image topics {', '.join(topics)}. Name one, as in {example}")
    return fitting[0]
