"""Keeping the garbage collector out of a reader's way."""

import contextlib
import gc
from collections.abc import Iterator

_MANY_OBJECTS = 10_000


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """A reader makes many objects and no garbage, so each collection would scan them all for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
                # Together these move everything to the oldest generation at once, which spares two scans of it.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
