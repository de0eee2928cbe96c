"""Whole compiled models in the cache."""

import contextlib

from befit import limits
from befit.cache import Entry, is_enabled
from befit.errors import Error
from befit.files import Chunk
from befit.formats.bytecode import write_artifact
from befit.formats.model.reader import ModelFile
from befit.formats.model.storage import Storage
from befit.ir import DenseElementsAttr, Module

MOST_WEIGHT_BYTES = limits.CACHE_BYTES // 8
"""A larger model would push all else out of the cache."""


def entry_of(model: Module, *options: object) -> Entry | None:
    """The key is made from the imported module, so it is the same whatever format the model came in."""
    constants = (x for op in model.walk() for x in op.attributes.values() if isinstance(x, DenseElementsAttr))
    if not is_enabled() or sum(len(constant.data) for constant in constants) > MOST_WEIGHT_BYTES:
        return None
    try:
        return Entry(".bef", repr(options).encode(), *write_artifact(model, mixed=True))
    except Error:
        return None  # the compiler will say more clearly what is wrong with the model


def stored_file(entry: Entry) -> Chunk | None:
    with contextlib.suppress(Error):
        file = ModelFile(Storage.open(entry.path))
        file.check()
        entry.note_use()
        return file.storage.view
    return None
