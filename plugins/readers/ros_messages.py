"""The messages of a ROS recording, from its start and without its index, which a recording that was cut off lacks."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcap import records
from mcap.stream_reader import StreamReader
from rosbags import rosbag2
from rosbags.rosbag1 import reader as rosbag1

_BAG_MAGIC = b"#ROSBAG V2.0\n"


class Message(NamedTuple):
    """`kind` is its type's last name, such as Image. `time` is when it was recorded, in nanoseconds."""

    topic: str
    kind: str
    time: int
    content: bytes
    is_ros1: bool


def messages_of(path: Path) -> Iterator[Message]:
    """Raises where the file is damaged, once the messages before have been given."""
    if path.suffix.lower() == ".mcap":
        yield from _of_mcap(path)
    elif path.suffix.lower() == ".bag":
        with path.open("rb") as stream:
            if stream.read(len(_BAG_MAGIC)) != _BAG_MAGIC:
                raise ValueError("it is not a ROS bag of version 2.0")
            yield from _of_bag_records(stream, path.stat().st_size, {})
    else:
        with rosbag2.Reader(path) as reader:
            for connection, time, content in reader.messages():
                yield Message(connection.topic, _last_name(connection.msgtype), time, bytes(content), is_ros1=False)


def _last_name(message_type: str) -> str:
    return message_type.rpartition("/")[2]


def _of_mcap(path: Path) -> Iterator[Message]:
    kinds: dict[int, str] = {}
    channels: dict[int, records.Channel] = {}
    with path.open("rb") as stream:
        for record in StreamReader(stream, record_size_limit=path.stat().st_size).records:
            if isinstance(record, records.Schema):
                kinds[record.id] = _last_name(record.name) if record.name.startswith("sensor_msgs/") else ""
            elif isinstance(record, records.Channel):
                channels[record.id] = record
            elif isinstance(record, records.Message):
                channel = channels[record.channel_id]
                kind, is_ros1 = kinds.get(channel.schema_id, ""), channel.message_encoding == "ros1"
                yield Message(channel.topic, kind, record.log_time, record.data, is_ros1)


def _of_bag_records(stream: BinaryIO, end: int, connections: dict[int, tuple[str, str]]) -> Iterator[Message]:
    """The records of a plain chunk are read in place, so that one which was never finished gives what it has."""
    index = 0
    while stream.tell() < end:
        header = rosbag1.Header.read(stream)
        operation = header.get_uint8("op")
        if operation == rosbag1.RecordType.CONNECTION:
            kind = _last_name(rosbag1.Header.read(stream).get_string("type"))
            connections[header.get_uint32("conn")] = header.get_string("topic"), kind
            continue
        length = rosbag1.read_uint32(stream)
        if operation == rosbag1.RecordType.CHUNK and header.get_string("compression") == "none":
            continue
        if stream.tell() + length > end:
            raise EOFError("its last record is incomplete")
        content = stream.read(length)
        if operation == rosbag1.RecordType.BAGHEADER:
            index = header.get_uint64("index_pos") or end  # 0 until the recorder closes the bag
        elif operation == rosbag1.RecordType.CHUNK:
            unpacked = rosbag1.decompressors[header.get_string("compression")](content)
            yield from _of_bag_records(io.BytesIO(unpacked), len(unpacked), connections)
        elif operation == rosbag1.RecordType.MSGDATA:
            yield Message(*connections[header.get_uint32("conn")], header.get_time("time"), content, is_ros1=True)
    if index >= end:
        raise EOFError("it has no index")
