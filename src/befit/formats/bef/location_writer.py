"""Writing the Locations and LocationStrings sections."""

from befit import limits
from befit.formats.bef.layout import LocationKind, encode_text, vbr
from befit.ir import CallSiteLocation, FileLocation, FusedLocation, Location, NameLocation, Operation


class LocationWriter:
    """Strings are shared. Records are not, so a location is spelled out in full for each op that has it."""

    def __init__(self) -> None:
        self.records = bytearray()
        self.strings = bytearray()
        self._string_offsets: dict[str, int] = {}

    def add(self, op: Operation) -> int:
        offset = len(self.records)
        pending: list[Location] = [op.location]
        for _ in range(limits.BEF_LOCATION_PARTS):
            match pending.pop():
                case FileLocation(file, position):
                    line, column, *_ = *position, 0, 0
                    self.records += vbr(LocationKind.FILE, self._string(op, file or "-"), line, column)
                case NameLocation(name, child):
                    self.records += vbr(LocationKind.NAME, self._string(op, name))
                    pending.append(child)
                case CallSiteLocation(callee, caller):
                    self.records.append(LocationKind.CALL_SITE)
                    pending += (caller, callee)
                case FusedLocation(parts):
                    self.records += vbr(LocationKind.FUSED, len(parts))
                    pending += reversed(parts)
                case _:
                    self.records.append(LocationKind.UNKNOWN)
            if not pending:
                return offset
        raise op.error(f"has a location of more than {limits.BEF_LOCATION_PARTS:,} parts")

    def _string(self, op: Operation, text: str) -> int:
        if text not in self._string_offsets:
            self._string_offsets[text] = len(self.strings)
            self.strings += terminated(op, text)
        return self._string_offsets[text]


def terminated(op: Operation, text: str) -> bytes:
    """An entry of a string table, on behalf of `op`."""
    if "\0" in text:
        raise op.error(f"uses the name {text!r}, but a name in BEF cannot hold a NUL")
    return encode_text(text) + b"\0"
