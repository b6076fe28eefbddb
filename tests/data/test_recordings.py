"""Bags that the libraries' own writers make."""

import csv
import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from samples import noise, read

from adakit import InputError

START = 1_700_000_000_123_456_789
FRAMES = [noise(seed) for seed in range(6)]


def raw(pixels, encoding, padding=0):
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    fields = {"height": len(pixels), "width": pixels.shape[1], "encoding": encoding, "step": rows.shape[1]}
    return "Image", fields | {"is_bigendian": pixels.dtype.byteorder == ">", "data": rows.ravel()}


def compressed(pixels, description="png"):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return "CompressedImage", {"format": description, "data": np.frombuffer(stream.getvalue(), np.uint8)}


def record(path, topics, form="bag", compression=None):
    types = get_typestore(Stores.ROS1_NOETIC if form == "bag" else Stores.LATEST)
    if form == "bag":
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 3000
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[form])
    stamp = types.types["builtin_interfaces/msg/Time"](0, 0)
    header = types.types["std_msgs/msg/Header"](**{"seq": 0} if form == "bag" else {}, stamp=stamp, frame_id="")
    serialise = types.serialize_ros1 if form == "bag" else types.serialize_cdr
    with writer:
        for topic, messages in topics.items():
            name = f"sensor_msgs/msg/{messages[0][0]}"
            connection = writer.add_connection(topic, name, typestore=types)
            for number, (_, fields) in enumerate(messages):
                writer.write(connection, START + number * 10**8, serialise(types.types[name](header, **fields), name))
    return path


def pictures(path, **settings):
    _, images = read(path, labelled=False, **settings)
    return np.stack([np.asarray(item.picture(images.bit_depth)) for item in images.items])


@pytest.mark.parametrize(("form", "compression"), [("bag", None), ("bag", "LZ4"), ("SQLITE3", None), ("MCAP", None)])
def test_each_container_gives_the_frames(tmp_path, form, compression):
    path = tmp_path / ("drive.bag" if form == "bag" else "drive")
    assert (
        pictures(record(path, {"/front": [raw(each, "rgb8") for each in FRAMES]}, form, compression)) == FRAMES
    ).all()
    assert (pictures(path, set="recordings.frames=3") == FRAMES[::2]).all()


def mosaic(colour, pattern):
    return np.tile(np.array([colour["rgb".index(each)] for each in pattern], np.uint8).reshape(2, 2), (10, 12))


ORANGE = np.full((20, 24, 3), (200, 100, 20), np.uint8)
GREY = np.repeat(FRAMES[0][..., :1], 3, 2)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (raw(FRAMES[0][..., ::-1].copy(), "bgr8", padding=3), FRAMES[0]),
        (raw(np.dstack([FRAMES[0][..., ::-1], np.zeros((20, 24), np.uint8)]), "bgra8"), FRAMES[0]),
        (raw(GREY[..., 0].copy(), "mono8"), GREY),
        (raw((GREY[..., 0].astype(int) * 256).astype(">u2"), "mono16"), GREY),
        (raw(GREY[..., 0].astype("<u2") * 256, "16UC1"), GREY),
        *[(raw(mosaic(ORANGE[0, 0], each), f"bayer_{each}8"), ORANGE) for each in ("rggb", "bggr", "gbrg", "grbg")],
        (raw(mosaic(ORANGE[0, 0], "rggb").astype("<u2") * 256, "bayer_rggb16"), ORANGE),
        (raw(np.full((20, 24, 2), (128, 235), np.uint8), "yuv422"), np.full((20, 24, 3), 255)),
        (compressed(FRAMES[0], "bgr8; png compressed bgr8"), FRAMES[0]),
        (compressed(mosaic(ORANGE[0, 0], "grbg"), "bayer_grbg8; png compressed "), ORANGE),
    ],
)
def test_encodings(tmp_path, message, expected):
    assert (pictures(record(tmp_path / "drive.bag", {"/camera": [message]}))[0] == expected).all()


def test_several_topics_are_listed_and_one_can_be_named(tmp_path):
    topics = {"/front/raw": [raw(FRAMES[0], "rgb8")], "/rear/raw": [raw(FRAMES[1], "rgb8")]}
    path = record(tmp_path / "drive.bag", topics)
    for location in (path, f"{path}:/side"):
        with pytest.raises(InputError, match=r"/front/raw, /rear/raw. Name one, as in .*drive.bag:/front/raw"):
            pictures(location)
    assert (pictures(f"{path}:/rear/raw")[0] == FRAMES[1]).all()


@pytest.mark.parametrize("form", ["bag", "MCAP"])
def test_a_recording_that_was_cut_off_gives_what_it_has(tmp_path, caplog, form):
    frames = [noise(seed, (400, 400, 3)) for seed in range(8)]
    path = record(
        tmp_path / ("a.bag" if form == "bag" else "a"), {"/front": [raw(each, "rgb8") for each in frames]}, form
    )
    file = path if form == "bag" else next(path.glob("*.mcap"))
    assert len(pictures(path)) == 8 and "cut off" not in caplog.text
    os.truncate(file, file.stat().st_size * 2 // 3)
    found = pictures(path)
    assert 0 < len(found) < 8 and (found == frames[: len(found)]).all() and "cut off" in caplog.text
    os.truncate(file, 20)
    with pytest.raises(InputError, match="before any frame"):
        pictures(path)


def test_a_run_adapts_to_a_recording_and_predictions_carry_its_times(cli, train, segmenter, tmp_path):
    path = record(tmp_path / "drive.bag", {"/front": [raw(each, "rgb8") for each in FRAMES]})
    for name, run in (("classes", train(target=path)["run"]), ("masks", segmenter)):
        cli("predict", run, path, "--out", tmp_path / name)
        rows = list(csv.DictReader((tmp_path / name / "predictions.csv").read_text().splitlines()))
        assert [row["time"] for row in rows[:2]] == ["1700000000.123456789", "1700000000.223456789"]
    assert (tmp_path / "masks/000005.png").exists()


@pytest.mark.skipif("ADAKIT_DATA" not in os.environ, reason="needs real recordings")
@pytest.mark.parametrize("name", ["tiny.bag", "tiny.mcap"])
def test_real_recordings_give_the_frames_of_the_librarys_own_reader(name):
    folder = Path(os.environ["ADAKIT_DATA"], "bags")
    with AnyReader([folder / "tiny.bag"]) as reader:
        cameras = [each for each in reader.connections if each.msgtype.endswith("/Image")]
        assert cameras
        for camera in cameras:
            messages = [reader.deserialize(content, camera.msgtype) for _, _, content in reader.messages([camera])]
            expected = np.stack([each.data.reshape(each.height, each.width, -1) for each in messages])
            assert (pictures(f"{folder / name}:{camera.topic}") == expected).all()
