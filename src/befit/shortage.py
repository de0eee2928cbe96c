"""A lack of memory, in the forms that it takes under a cap such as `ulimit -v`."""

import contextlib
import errno
import mmap
from collections.abc import Iterator

from befit.errors import Error


@contextlib.contextmanager
def shortage_reported(job: str) -> Iterator[None]:
    """Makes an `Error` of it. `job` completes "not enough memory to"."""
    try:
        yield
    except (MemoryError, OSError, ImportError) as error:
        if not _is_shortage(error):
            raise
        raise Error(f"not enough memory to {job}") from None


def require_room(size: int) -> None:
    """Fails now if so many bytes cannot be had. It comes before a library that would end the process instead."""
    mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE).close()


def _is_shortage(error: BaseException | None) -> bool:
    while error:
        is_unmapped_library = "failed to map segment" in str(error)  # the dynamic loader gives words, and no errno
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM or is_unmapped_library:
            return True
        error = error.__cause__ or error.__context__
    return False
