"""Programs that `torch.export` made, live or as .pt2 files. PyTorch is imported only once one is met."""

import sys

from befit.ir import Module

_LEGACY_CHECKPOINT = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
"""The number that `torch.save` pickled first, before it wrote zip files."""


def is_program(source: object) -> bool:
    """True for a `torch.nn.Module` too, so that `import_program` can say how to export it."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.export.ExportedProgram | torch.nn.Module)


def import_program(source: object) -> Module:
    from befit.importers.pytorch.program import read_program

    return read_program(source)


def is_archive(data: memoryview) -> bool:
    """Whether PyTorch saved this: a .pt2 file, or a pickled checkpoint. The start decides, as the end may be lost."""
    head = bytes(data[:512])
    if head.startswith(b"PK\x03\x04"):
        first = head[30 : 30 + int.from_bytes(head[26:28], "little")].partition(b"/")[2]
        return first.startswith((b"data.pkl", b"data/", b"models/", b"archive_format", b".data/"))
    return head.startswith(b"\x80") and _LEGACY_CHECKPOINT in head[:32]


def import_archive(data: memoryview, name: str) -> Module:
    from befit.importers.pytorch.archive import read_archive

    return read_archive(data, name)
