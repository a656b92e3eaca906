"""Check whether a video file is complete, from the lengths that its container states.

OpenCV's frame count cannot tell. Where the container has none, it is the longest stream's duration times the frame
rate, and where it has one, that includes frames which an edit list hides or the recorder dropped. Nor does OpenCV
report the damaged stretches that FFmpeg skips.
"""

import mmap
from pathlib import Path

_MATROSKA, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_ASF, _ASF_FILE_PROPERTIES = b"\x30\x26\xb2\x75", bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_TRANSPORT_PACKETS = ((0, 188), (4, 192))
"""Where the sync byte lies and how long a packet is, in .ts and in .mts files."""
_BLOCK = 4096


def is_broken(path: Path) -> bool:
    """Return whether the file ends before its container does, or the container's structure is interrupted."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        head = data[:_BLOCK]
        if head.startswith(_MATROSKA):
            return _is_broken_matroska(data)
        if head.startswith(b"RIFF"):
            return _is_broken_avi(data)
        if head.startswith(_ASF):
            return int.from_bytes(head.partition(_ASF_FILE_PROPERTIES)[2][24:32], "little") > len(data)
        for sync, packet in _TRANSPORT_PACKETS:
            if set(head[sync::packet]) == set(b"G"):
                return bool(len(data) % packet or data[sync::packet].strip(b"G"))
        return _is_broken_mp4(data)


def ends_in_zeros(path: Path) -> bool:
    """Return whether the file ends in a block of zeros, as a preallocated copy that was interrupted does."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _BLOCK))
        return not any(file.read())


def _is_broken_matroska(data: mmap.mmap) -> bool:
    """Walk the elements: each is an ID, a length and content. Leading zero bits give the first two's widths."""
    at, end = 0, len(data)
    while at < end:
        header = data[at : at + 12].ljust(12, b"\0")
        id_width = 9 - header[0].bit_length()
        if id_width > 4 or not header[id_width]:
            return True
        width = 9 - header[id_width].bit_length()
        unknown = 2 ** (7 * width) - 1  # as in a live recording
        length = int.from_bytes(header[id_width : id_width + width]) & unknown
        at += id_width + width
        if header.startswith(_SEGMENT) and length != unknown:
            end = at + length
        if not header.startswith((_SEGMENT, _CLUSTER)):  # these two hold the frames, and are entered
            at += length
    return at > len(data)


def _is_broken_avi(data: mmap.mmap) -> bool:
    """Walk the chunks: each is a name, a length and content. A file has one RIFF chunk for each gigabyte."""
    at = end = 0
    while at < end or data[at : at + 4] == b"RIFF":
        name, length = data[at : at + 4], int.from_bytes(data[at + 4 : at + 8], "little")
        if not name.strip().isalnum():
            return True
        if name == b"RIFF":
            end = len(data) if length == 2**32 - 1 else at + 8 + length  # a live recording states no length
        is_entered = name == b"RIFF" or (name == b"LIST" and data[at + 8 : at + 12] == b"movi")
        at += 12 if is_entered else 8 + length + length % 2
    return at > len(data) + 1


def _is_broken_mp4(data: mmap.mmap) -> bool:
    """Walk the boxes: each is a length, a name and content. Allow the other data that some cameras append."""
    at = 0
    while at < len(data):
        length, name = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        if (length := int.from_bytes(data[at + 8 : at + 16]) if length == 1 else length) < 8:
            break
        at += length
        if at > len(data) and name in (b"mdat", b"moof", b"moov"):
            return True
    return False
