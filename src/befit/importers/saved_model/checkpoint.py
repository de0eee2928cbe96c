"""A checkpoint's tensors: an index in LevelDB's table format, whose entries point into shards of raw bytes."""

import math
from collections.abc import Iterator
from pathlib import Path

import google_crc32c
import numpy as np

from befit.errors import Error
from befit.files import map_file
from befit.importers.saved_model.protos import Proto, parse
from befit.importers.saved_model.values import array_from_bytes, static_shape
from befit.ir.dtypes import Array

_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_OBJECT_GRAPH = b"_CHECKPOINTABLE_OBJECT_GRAPH"


class Checkpoint:
    """Reads `PREFIX.index` and the shards beside it. A tensor is a view of its mapped shard, checked when asked for."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._index = Path(f"{prefix}.index")
        self._entries = dict(_Cursor(map_file(self._index), self._index).table())
        self._header = self._entry(b"", "BundleHeaderProto")
        if self._header.endianness:
            raise Error(f"{self._index}: was written on a big-endian machine, which is not supported")
        self._shards: dict[Path, memoryview] = {}
        self._objects = self._object_graph().nodes

    def variable(self, node_id: int) -> Array:
        """The value of the variable that has this number in the model's object graph."""
        stored = self._objects[node_id].attributes if node_id < len(self._objects) else []
        keys = [tensor.checkpoint_key for tensor in stored if tensor.name == "VARIABLE_VALUE"]
        if not keys:
            raise Error(f"{self._index}: has no value for object {node_id}; is it from another model?")
        entry = self._entry(keys[0].encode())
        return self._assemble(keys[0], entry) if entry.slices else self._array(keys[0], entry)

    def _entry(self, key: bytes, message_name: str = "BundleEntryProto") -> Proto:
        if key not in self._entries:
            raise Error(f"{self._index}: has no entry {key.decode(errors='replace')!r}")
        return parse(message_name, self._entries[key], self._index)

    def _stored(self, name: str, entry: Proto) -> tuple[memoryview, Path]:
        path = Path(f"{self._prefix}.data-{entry.shard_id:05}-of-{self._header.num_shards:05}")
        if path not in self._shards:
            self._shards[path] = map_file(path)
        if not 0 <= entry.offset <= entry.offset + entry.size <= len(self._shards[path]):
            raise Error(f"{path}: is cut short: it ends before '{name}' does")
        return self._shards[path][entry.offset : entry.offset + entry.size], path

    def _array(self, name: str, entry: Proto) -> Array:
        data, path = self._stored(name, entry)
        if _masked_crc(data) != entry.crc32c:
            raise Error(f"{path}: is damaged: the checksum of '{name}' does not match")
        return array_from_bytes(data, entry.dtype, static_shape(entry.shape))

    def _assemble(self, name: str, entry: Proto) -> Array:
        """A tensor that was saved in slices, as a limit on the size of shards makes it."""
        shape, parts = static_shape(entry.shape), []
        for piece in entry.slices:
            extents = [(extent.start, extent.length if extent.HasField("length") else -1) for extent in piece.extent]
            place = tuple(slice(start, None if length < 0 else start + length) for start, length in extents)
            parts.append((place, self._array(name, self._entry(_slice_key(name, extents)))))
        if sum(part.size for _, part in parts) == math.prod(shape):
            whole = np.zeros(shape, parts[0][1].dtype)
            if all(len(place) == len(shape) and whole[place].shape == part.shape for place, part in parts):
                for place, part in parts:
                    whole[place] = part
                return whole
        raise Error(f"{self._index}: is damaged: the slices of '{name}' do not make up its shape")

    def _object_graph(self) -> Proto:
        """It is stored as a string tensor: a length, a checksum of the length, and the bytes."""
        entry = self._entry(_OBJECT_GRAPH)
        data, path = self._stored("the object graph", entry)
        cursor = _Cursor(data, path)
        length = cursor.varint()
        rest = cursor.take(4 + length)
        # The entry's checksum covers the length as four bytes, not as it is stored.
        if _masked_crc(length.to_bytes(4, "little") + rest) != entry.crc32c:
            raise Error(f"{path}: is damaged: the checksum of the object graph does not match")
        return parse("TrackableObjectGraph", rest[4:], path)


def _masked_crc(data: bytes | memoryview) -> int:
    crc: int = google_crc32c.value(np.frombuffer(data, np.uint8))
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _slice_key(name: str, extents: list[tuple[int, int]]) -> bytes:
    """The key of one slice, in TensorFlow's "ordered code": 0, the name, the rank, then each start and length."""

    def signed(value: int) -> bytes:
        count = max(value, ~value).bit_length() // 7 + 1
        header = ((1 << count) - 1) << (7 * count)
        return ((value % (1 << 8 * count)) ^ header).to_bytes(count)

    rank = len(extents).to_bytes((len(extents).bit_length() + 7) // 8)
    numbers = b"".join(signed(number) for extent in extents for number in extent)
    return b"\0" + name.encode().replace(b"\0", b"\0\xff") + b"\0\1" + bytes([len(rank)]) + rank + numbers


class _Cursor:
    def __init__(self, data: memoryview, path: Path) -> None:
        self._data, self._path, self._at = data, path, 0

    def _damaged(self, what: str) -> Error:
        return Error(f"{self._path}: is damaged: {what}")

    def take(self, count: int) -> memoryview:
        if self._at + count > len(self._data):
            raise self._damaged("an entry runs past its end")
        self._at += count
        return self._data[self._at - count : self._at]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise self._damaged("a number is too long")

    def table(self) -> Iterator[tuple[bytes, memoryview]]:
        """The footer points to a block of metadata, then to a block whose values point to the blocks of data."""
        if len(self._data) < _FOOTER_BYTES or self._data[-8:] != _TABLE_MAGIC:
            raise self._damaged("it does not end as a checkpoint's index does")
        footer = _Cursor(self._data[-_FOOTER_BYTES:], self._path)
        footer.varint(), footer.varint()
        for _, handle in self._block(footer):
            yield from self._block(_Cursor(handle, self._path))

    def _block(self, handle: "_Cursor") -> Iterator[tuple[bytes, memoryview]]:
        """A block is its entries, the offsets of some of them, their count, a compression byte and a checksum."""
        self._at, size = handle.varint(), handle.varint()
        block = self.take(size + 1)
        if _masked_crc(block) != int.from_bytes(self.take(4), "little"):
            raise self._damaged("the checksum of a block does not match")
        if block[-1]:
            raise Error(f"{self._path}: is compressed, which is not supported")
        restarts = int.from_bytes(block[-5:-1], "little")
        entries, key = _Cursor(block[: -5 - 4 * restarts], self._path), b""
        while entries._at < len(entries._data):
            shared, unshared, value_bytes = entries.varint(), entries.varint(), entries.varint()
            key = key[:shared] + entries.take(unshared)
            yield key, entries.take(value_bytes)
