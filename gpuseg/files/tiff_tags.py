"""The tags of a TIFF's first page, for what is read too often to be worth tifffile's time."""

import struct
from typing import BinaryIO

NOTE_TAG = 65113
"""Holds gpuseg's note. It is from the range that TIFF leaves for private use."""

_MOST_TAGS = 4096
_NUMBERS = {3: "H", 4: "I", 5: "II", 16: "Q"}  # By field type; a rational is two numbers.


class Tags:
    """Raises KeyError, ValueError or struct.error on a file that is no sound TIFF."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.seek(0)
        start = file.read(16)
        self.order = order = {b"II": "<", b"MM": ">"}[start[:2]]
        big = struct.unpack_from(order + "H", start, 2) == (43,)
        self._offset = struct.Struct(order + ("Q" if big else "I"))
        count = struct.Struct(order + ("Q" if big else "H"))
        entry = struct.Struct(order + ("HHQ8s" if big else "HHI4s"))
        file.seek(*self._offset.unpack_from(start, self._offset.size))
        n_entries = min(*count.unpack(file.read(count.size)), _MOST_TAGS)
        entries = entry.iter_unpack(file.read(entry.size * n_entries))
        self._entries = {code: (kind, length, value) for code, kind, length, value in entries}
        self.codes = self._entries.keys()
        self.has_next_page = any(file.read(self._offset.size))

    def position(self, code: int) -> int:
        """Where a value lies that is too long for its entry."""
        return self._offset.unpack(self._entries[code][2])[0]

    def text(self, code: int, limit: int) -> bytes:
        """Up to ``limit`` bytes of a text, which is empty if the tag is missing."""
        return self._bytes(code, 1, limit).rstrip(b"\0") if code in self.codes else b""

    def numbers(self, code: int, *default: int) -> tuple[int, ...]:
        if code not in self.codes:
            return default
        kind, length, _ = self._entries[code]
        letters = _NUMBERS[kind]
        data = self._bytes(code, struct.calcsize(self.order + letters), 1 << 24)
        return struct.unpack(f"{self.order}{length * len(letters)}{letters[0]}", data)

    def _bytes(self, code: int, item_bytes: int, limit: int) -> bytes:
        _, length, value = self._entries[code]
        if length * item_bytes <= len(value):
            return value[: length * item_bytes]
        self._file.seek(self.position(code))
        return self._file.read(min(length * item_bytes, limit))
