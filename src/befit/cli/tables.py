"""Printing for people and for scripts."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from befit.cli.streams import write_output


def columns(rows: Iterable[Sequence[object]], alignments: str, indent: int = 2) -> list[str]:
    """`alignments` has a < or a > for each column."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return [
        " " * indent + "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths)).rstrip()
        for row in cells
    ]


def printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_lines(lines: Iterable[str]) -> None:
    write_output(None, [f"{printable(line)}\n".encode() for line in lines])


def print_json(record: Any) -> None:
    write_output(None, [json.dumps(record, default=vars).encode(), b"\n"])
