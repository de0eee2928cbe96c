"""Reading a model file. Nothing is parsed before its checksum holds."""

import itertools
import json
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from befit.errors import Error
from befit.files import Chunk
from befit.formats.bef.reader import BefFile
from befit.formats.model.layout import (
    CHECKSUM,
    CHECKSUM_BLOCK,
    FORMAT_VERSION,
    SEAL,
    SEAL_MAGIC,
    Build,
    Description,
    Key,
    Part,
    Recipe,
    Scope,
    Variable,
    checksum,
)
from befit.formats.model.storage import Storage

_SEAL_BYTES = SEAL.size + CHECKSUM.size


def is_sealed(data: Chunk) -> bool:
    return len(data) >= _SEAL_BYTES and SEAL.unpack_from(data, len(data) - _SEAL_BYTES)[-1] == SEAL_MAGIC


class ModelFile:
    def __init__(self, storage: Storage, is_fresh: bool = False) -> None:
        """The weights of a file that this process has just made need no check."""
        self.storage, self.name = storage, storage.name
        self._stamp = storage.stamp()
        self._are_weights_checked = is_fresh
        self._seal = bytes(storage.view[-_SEAL_BYTES:])
        if not is_sealed(self._seal):
            raise self._damaged("its end is missing")
        self._weights_start, self._weights_end, release, self._version, _ = SEAL.unpack_from(self._seal)
        self._check_seal()
        if self._version > FORMAT_VERSION:
            needed = release.rstrip(b"\0").decode(errors="replace")
            raise Error(f"{self.name} has format version {self._version}, which needs befit {needed} or later")
        self.bef = BefFile(storage.view, self.name)
        try:
            self._read_parts(json.loads(bytes(self.bef.sections[Part.MANIFEST])))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise self._damaged(f"its manifest is malformed ({error!r})") from None

    def _read_parts(self, manifest: dict[str, Any]) -> None:
        sections = self.bef.sections
        self.program, self.weights = sections[Part.PROGRAM], sections[Part.WEIGHTS]
        if self._version == 1:  # it has no general builds, and each shape is compiled by itself
            manifest["specialised"] = {}
            manifest["builds"] = [entry | {"sizes": [], "conditions": {}} for entry in manifest["builds"]]
        manifest.setdefault("devices", ["cpu"])
        self.description = Description(*(manifest[field] for field in Description._fields))
        self.weight_checksums: list[int] = manifest["weight_checksums"]
        self.variables = {
            name: Variable(
                element, tuple(shape), bytes(size) if at is None else _extent(sections[Part.VARIABLES], at, size)
            )
            for name, (element, shape, (at, size)) in manifest["variables"].items()
        }
        self.builds = [self._build(entry, is_first=index == 0) for index, entry in enumerate(manifest["builds"])]

    def _build(self, entry: dict[str, Any], is_first: bool) -> Build:
        blobs = self.bef.sections[Part.BUILDS]
        return Build(
            Scope(entry["function"], tuple(map(tuple, entry["shapes"]))),
            Key(entry["abi"], entry["architecture"], entry["cpu"], tuple(entry["features"])),
            entry["signatures"],
            entry["symbols"],
            entry["statistics"],
            [_extent(self.storage.view if is_first else blobs, *entry["host"])],
            [_extent(blobs, *extent) for extent in zip(entry["support"][::2], entry["support"][1::2], strict=True)],
            [_extent(blobs, *extent) for extent in entry["objects"]],
            [_extent(blobs, *entry["constants"])],
            entry["sizes"],
            entry["conditions"],
            [Recipe(*fields) for fields in entry.get("recipes", ())],
            _extent(blobs, *entry.get("ptx", (0, 0))),
        )

    def _damaged(self, cause: str) -> Error:
        return Error(f"{self.name} is damaged: {cause}")

    def _check_seal(self) -> None:
        end = len(self.storage.view) - CHECKSUM.size
        if not self._weights_start <= self._weights_end <= end:
            raise self._damaged("its weights lie outside it")
        sealed = itertools.chain(
            self.storage.pieces(0, self._weights_start), self.storage.pieces(self._weights_end, end)
        )
        if CHECKSUM.pack(checksum(sealed)) != self._seal[SEAL.size :]:
            raise self._damaged("its checksum is wrong")

    def check(self, weights: bool = True, threads: int = 1) -> bool:
        """Make sure that the bytes are those that were saved. Returns whether they can no longer change."""
        if (stamp := self.storage.stamp()) != self._stamp:
            self._check_again(stamp, threads)
        if weights and not self._are_weights_checked:
            self._check_weights(threads)
        return stamp is None

    def _check_again(self, stamp: tuple[int, int] | None, threads: int) -> None:
        """A mapped file has been touched. Reading past its new end would kill the process."""
        try:
            if stamp is None or stamp[0] != len(self.storage.view):
                raise self._damaged("its size has changed")
            self._check_seal()
            self._check_weights(threads)
        except Error:
            raise Error(
                f"{self.name} was overwritten in place while it was loaded: load it again. "
                "To replace a file that is in use, write another and rename it"
            ) from None
        self._stamp = stamp

    def _check_weights(self, threads: int) -> None:
        starts = range(self._weights_start, self._weights_end, CHECKSUM_BLOCK)
        found: dict[int, int] = {}

        def sum_blocks(share: range) -> None:
            for start in share:
                found[start] = checksum(self.storage.pieces(start, min(start + CHECKSUM_BLOCK, self._weights_end)))

        count = max(1, min(threads, len(starts)))
        helpers = [threading.Thread(target=sum_blocks, args=(starts[i::count],), daemon=True) for i in range(1, count)]
        for helper in helpers:
            try:
                helper.start()
            except RuntimeError:  # no room for a thread
                helper.run()
        sum_blocks(starts[::count])
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
        for start, expected in itertools.zip_longest(starts, self.weight_checksums):
            if found.get(start) != expected:
                raise self._damaged(f"the checksum of its weights is wrong, in the block at byte {start}")
        self._are_weights_checked = True

    def saved(self, variables: Mapping[str, Variable]) -> Iterator[Chunk]:
        """The file with other values of its variables."""
        from befit.formats.model.writer import model_chunks  # which a program that only runs never needs

        if not variables and self._version == FORMAT_VERSION:
            yield from self.storage.pieces(0, len(self.storage.view))
            return
        parts = self.description, self.program, self.builds, variables, [self.weights], self.weight_checksums
        for chunk in model_chunks(*parts):
            yield from self.storage.pieces(self._weights_start, self._weights_end) if chunk is self.weights else [chunk]


def _extent(data: memoryview, offset: int, size: int) -> memoryview:
    if not 0 <= offset <= offset + size <= len(data):
        raise IndexError(f"{size} bytes at {offset} lie outside their section")
    return data[offset : offset + size]
