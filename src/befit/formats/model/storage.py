"""The bytes of a model in memory, aligned for its kernels."""

from __future__ import annotations

import contextlib
import mmap
import os
import stat
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from befit.errors import Error
from befit.files import Chunk, PathLike
from befit.formats.model.layout import ALIGNMENT

_PRIVATE_COPY_BYTES = 16 << 20
"""A file up to this size is copied, so that nothing done to it later matters. A larger one is mapped."""
_SPILLED_BYTES = 256 << 20
"""Chunks larger than this are joined in a temporary file, so that they are not in memory twice."""
_HUGE_PAGE = 2 << 20
_PIECE_BYTES = 2 << 20


def address_of(data: Chunk) -> int:
    return int(np.frombuffer(data, np.uint8).__array_interface__["data"][0])


def release_pages(data: Chunk) -> None:
    """If these bytes are part of a mapped file, let its pages leave this process's memory until they are next read."""
    owner: object = data
    while isinstance(owner, memoryview | np.ndarray):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if isinstance(owner, mmap.mmap) and memoryview(owner).readonly:
        owner.madvise(mmap.MADV_DONTNEED)


class Storage:
    def __init__(self, view: memoryview, name: str, descriptor: int | None = None) -> None:
        """Takes over `descriptor`, that of the file which `view` maps."""
        self.view, self.name, self._descriptor = view.toreadonly(), name, descriptor
        self._mapping = view.obj if descriptor is not None and isinstance(view.obj, mmap.mmap) else None
        if descriptor is not None:
            weakref.finalize(self, os.close, descriptor).atexit = False

    @staticmethod
    def open(path: PathLike) -> Storage:
        name = os.fspath(path)
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode):
                    return Storage.of([file.read()], name)
                if status.st_size > _PRIVATE_COPY_BYTES:
                    return Storage._mapped(file.fileno(), name)
                view = allocate(status.st_size)
                return Storage(view[: file.readinto(view)], name)
        except OSError as error:
            raise Error(f"cannot read {name}: {error.strerror}") from None

    @staticmethod
    def of(chunks: Sequence[Chunk], name: str) -> Storage:
        """One large chunk that is aligned and read-only, as Ray's shared memory is, is used in place."""
        views = [memoryview(chunk).cast("B") for chunk in chunks if memoryview(chunk).nbytes]
        if len(views) == 1 and views[0].readonly and address_of(views[0]) % ALIGNMENT == 0:
            return Storage(views[0], name)
        if (size := sum(map(len, views))) > _SPILLED_BYTES and len(views) > 1:
            import tempfile

            with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
                file.writelines(views)
                file.flush()
                return Storage._mapped(file.fileno(), name)
        whole, start = allocate(size), 0
        for view in views:
            whole[start : start + len(view)] = view
            start += len(view)
        return Storage(whole, name)

    @staticmethod
    def _mapped(descriptor: int, name: str) -> Storage:
        return Storage(memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)), name, os.dup(descriptor))

    def stamp(self) -> tuple[int, int] | None:
        """For a mapped file, its size and the time of its last change."""
        if self._descriptor is None:
            return None
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def pieces(self, start: int, end: int) -> Iterator[memoryview]:
        """A range of the bytes. The pages of a mapped file leave this process's memory as the reader moves on."""
        for at in range(start, end, _PIECE_BYTES):
            stop = min(at + _PIECE_BYTES, end)
            yield self.view[at:stop]
            if self._mapping:
                page = at - at % mmap.PAGESIZE
                with contextlib.suppress(OSError):
                    self._mapping.madvise(mmap.MADV_DONTNEED, page, stop - page)


def allocate(size: int) -> memoryview:
    is_large = size >= _HUGE_PAGE // 2
    try:
        memory = mmap.mmap(-1, size + (-size % _HUGE_PAGE if is_large else 1), flags=mmap.MAP_PRIVATE)
    except OSError:
        raise Error(f"cannot allocate {size:,} bytes for the model") from None
    if is_large:
        with contextlib.suppress(OSError):  # a kernel may lack huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)[:size]
