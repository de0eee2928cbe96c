"""A cursor over MLIR text that reads words, numbers, strings and punctuation, and points at errors.

There is no token stream: each read is one regular expression matched in place, which also skips the space and
comments that follow. So `position` is always at the start of a token.
"""

import re
from collections.abc import Callable
from typing import TypeVar

from befit import limits
from befit.errors import Error
from befit.sizes import parse_size

T = TypeVar("T")

# A group that repeats possessively is also atomic. Before 3.11.5, Python keeps the part of a plain one that matched.
SPACE = r"\s*+(?>//[^\n]*+\s*+)*+"
WORD = r"[A-Za-z_][\w$.]*+"
SUFFIX = r"(?:\d++|[A-Za-z_$.-][\w$.-]*+)"
"""What follows the sigil in `%value`, `^block`, `#attribute` and `!type`."""
STRING = r'"(?>[^"\\\n]++|\\[^\n])*+"'
NUMBER = r"-?(?:0x[0-9a-fA-F]++|\d++(?:\.\d*+(?:[eE][-+]?\d++)?)?)"


def token(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern + SPACE, re.ASCII)


_SPACE = token("")
_MARK = token("(.)")
_WORD = token(f"({WORD})")
_STRING = token(f"({STRING})")
_NUMBER = token(f"({NUMBER})")
_INTEGER = token(r"(-?(?:0x[0-9a-fA-F]++|\d++))")
_INTEGERS = token(r"\[(-?\d{1,18}(?>, -?\d{1,18})*+)\]")
OPEN_SIZE = r"\$\{([^{}]{1,4096})\}"
_OPEN_SIZE = token(OPEN_SIZE)
_SYMBOL = token(f"@({WORD}|{STRING})")
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
_FOUND = re.compile(r"[%^#!@]?[\w$.]{1,40}|.", re.ASCII)
_SHOWN_COLUMNS = 60


class Scanner:
    def __init__(self, text: str, name: str, first_line: int = 1) -> None:
        self.first_line = first_line
        self.text = text
        self.name = name
        self.position = 0
        self.move_to(0)

    def error(self, message: str, position: int | None = None) -> Error:
        text, at = self.text, self.position if position is None else position
        start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at)
        before = text[max(start, at - _SHOWN_COLUMNS) : at]
        after = text[at : min(len(text) if end < 0 else end, at + _SHOWN_COLUMNS)]
        shown = "".join(character if character.isprintable() else " " for character in before + after)
        line = text.count("\n", 0, start) + self.first_line
        return Error(f"{self.name}:{line}:{at - start + 1}: {message}\n{shown}\n{' ' * len(before)}^")

    def expected(self, what: str) -> Error:
        found = _FOUND.match(self.text, self.position)
        return self.error(f"expected {what}, found {ascii(found[0]) if found else 'the end of the text'}")

    def at_end(self) -> bool:
        return self.position == len(self.text)

    def move_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        assert space
        self.position = space.end()

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.move_to(found.end())
        return found

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        """The first group of a `token` that must come next."""
        found = pattern.match(self.text, self.position)
        if found is None:
            raise self.expected(what)
        self.position = found.end()
        return found[1]

    def at(self, literal: str) -> bool:
        if not self.text.startswith(literal, self.position):
            return False
        word = literal[0].isalpha() and _WORD.match(self.text, self.position)
        return not word or word[1] == literal

    def accept(self, literal: str) -> bool:
        if not self.text.startswith(literal, self.position) or (literal[0].isalpha() and not self.at(literal)):
            return False
        self.position = _SPACE.match(self.text, self.position + len(literal)).end()  # type: ignore[union-attr]
        return True

    def expect(self, *literals: str) -> None:
        for literal in literals:
            if not self.accept(literal):
                raise self.expected(f"'{literal}'")

    def keyword(self) -> str:
        return self.take(_WORD, "a keyword")

    def keyword_or_string(self) -> str:
        return self.string() if self.at('"') else self.take(_WORD, "a name")

    def number(self) -> str:
        return self.take(_NUMBER, "a number")

    def integer(self) -> int:
        start = self.position
        if self.text.startswith("$", start):
            return self.size_from(self.take(_OPEN_SIZE, "a size, such as ${2*n + 1}"), start)
        value = self.integer_from(self.take(_INTEGER, "an integer"), start)
        if not -(2**63) <= value < 2**63:
            raise self.error("the integer does not fit in 64 bits", start)
        return value

    def size_from(self, spelling: str, position: int) -> int:
        try:
            return parse_size(spelling)
        except Error as error:
            raise self.error(str(error), position) from None

    def integer_from(self, spelling: str, position: int) -> int:
        if len(spelling) > limits.NUMBER_DIGITS:
            raise self.error(f"a number has more than {limits.NUMBER_DIGITS} digits", position)
        if "." in spelling:
            raise self.error(f"expected an integer, found {spelling}", position)
        return int(spelling, 16 if "x" in spelling else 10)

    def integers(self) -> tuple[int, ...]:
        if plain := _INTEGERS.match(self.text, self.position):
            self.position = plain.end()
            return tuple(map(int, plain[1].split(",")))
        return tuple(self.enclosed("[]", self.integer))

    def string(self) -> str:
        start = self.position
        if self.at('"') and not _STRING.match(self.text, start):
            raise self.error("the string does not end on its line")
        return self.unquote(self.take(_STRING, "a string"), start)

    def unquote(self, quoted: str, position: int) -> str:
        if "\\" not in quoted:
            return quoted[1:-1]

        def byte(escape: re.Match[bytes]) -> bytes:
            if len(escape[1]) == 1 and escape[1] not in _ESCAPES:
                raise self.error("the string has an unknown escape", position)
            return _ESCAPES.get(escape[1]) or bytes([int(escape[1], 16)])

        return _ESCAPE.sub(byte, quoted[1:-1].encode(errors="surrogateescape")).decode(errors="surrogateescape")

    def symbol(self) -> str:
        start = self.position
        name = self.take(_SYMBOL, "a symbol name")
        return self.unquote(name, start) if name[0] == '"' else name

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        opening, closing = brackets[0], brackets[1]
        self.expect(opening)
        items: list[T] = []
        if self.text.startswith(closing, self.position):
            self.move_to(self.position + 1)
            return items
        while True:
            items.append(item())
            mark = _MARK.match(self.text, self.position)
            if mark is None or mark[1] not in (",", closing):
                raise self.expected(f"',' or '{closing}'")
            self.position = mark.end()
            if mark[1] == closing:
                return items

    def remembered(self, pattern: re.Pattern[str], known: dict[str, T], read: Callable[[], T]) -> T:
        """What `read` gives, without reading again a spelling that was met before.

        `pattern` only guesses where the item ends. A spelling is kept if `read` proves the guess right.
        """
        guess = pattern.match(self.text, self.position)
        if guess is None:
            return read()
        item = known.get(guess[1])
        if item is not None:
            self.position = guess.end()
            return item
        item = read()
        if self.position == guess.end():
            known[guess[1]] = item
        return item
