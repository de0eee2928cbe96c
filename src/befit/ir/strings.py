"""How MLIR spells a string."""

import re

_NEEDS_ESCAPE = re.compile(r'[^ -~]|["\\]')
_ESCAPED = {byte: f"\\{byte:02X}" for byte in (*range(32), ord('"'), *range(127, 256))} | {ord("\\"): "\\\\"}


def quote(value: str) -> str:
    if _NEEDS_ESCAPE.search(value):
        value = value.encode(errors="surrogateescape").decode("latin-1").translate(_ESCAPED)
    return f'"{value}"'
