"""Check whether a video file is complete, from the lengths that its container states.

OpenCV's frame count cannot tell. Where the container has none, it is the longest stream's duration times the frame
rate, and where it has one, that includes frames which an edit list hides or the recorder dropped. Nor does OpenCV
report the damaged stretches that FFmpeg skips.
"""

import mmap
import re
from pathlib import Path

_MATROSKA, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_ASF, _ASF_FILE_PROPERTIES = b"\x30\x26\xb2\x75", bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_DATA_HEADER_BYTES = 50
_ASF_PACKET_START = b"\x82\x00\x00"
"""The error correction fields that an encoder puts at the start of every packet, or of none."""
_MPEG_PACK, _MPEG_END = b"\x00\x00\x01\xba", b"\x00\x00\x01\xb9"
_MPEG_SEQUENCE_END = b"\x00\x00\x01\xb7"
_MPEG_VIDEO_STREAMS = range(0xE0, 0xF0)
_MPEG_PACKET = re.compile(rb"\x00\x00\x01[\xbb-\xff]")
_ZEROS = re.compile(rb"\x00*?(?=\x00\x00\x01|\Z)")
_DISC_SECTOR, _VCD_SECTOR, _VCD_AUDIO_PADDING = 2048, 2324, 20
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
            return _is_broken_asf(data)
        if head.startswith(_MPEG_PACK):
            return _is_broken_program_stream(data)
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


def _is_broken_asf(data: mmap.mmap) -> bool:
    """Check a .wmv file's stated size, and the start of each of the equally long packets that follow its header."""
    header_end = int.from_bytes(data[16:24], "little")
    properties = data[:header_end].partition(_ASF_FILE_PROPERTIES)[2]
    size, count, packet = (int.from_bytes(properties[a:b], "little") for a, b in ((24, 32), (40, 48), (76, 80)))
    first = header_end + _ASF_DATA_HEADER_BYTES
    end = first + count * packet  # a live recording states no size and no count
    if max(size, end) > len(data):
        return True
    if not packet or data[first : first + 3] != _ASF_PACKET_START:
        return False
    return any(data[at : at + 3] != _ASF_PACKET_START for at in range(first, end, packet))


def _is_broken_program_stream(data: mmap.mmap) -> bool:
    """Walk an .mpg file's pack headers and packets: each has a start code, and each packet states its length."""
    at, last_video = 0, slice(0)
    while at < len(data):
        header = data[at : at + 14].ljust(14, b"\0")
        if header.startswith(_MPEG_PACK):
            is_mpeg_2 = header[4] >> 6 == 1
            at += 14 + header[13] % 8 if is_mpeg_2 else 12
        elif _MPEG_PACKET.match(header):
            start, at = at, at + 6 + int.from_bytes(header[4:6])
            if header[3] in _MPEG_VIDEO_STREAMS:
                last_video = slice(start, at)
        elif header.startswith(_MPEG_END):
            if (at := data.find(_MPEG_PACK, at)) < 0:  # otherwise another recording is appended
                return False
        else:
            # Zeros may fill up a disc's sector, and a Video CD keeps its bit rate with whole sectors of them.
            zeros = match.end() - at if (match := _ZEROS.match(data, at)) else 0
            is_vcd_padding = at + zeros < len(data) and zeros % _VCD_SECTOR in (0, _VCD_AUDIO_PADDING)
            if not zeros or (zeros >= _DISC_SECTOR and not is_vcd_padding):
                return True
            at += zeros
    return at > len(data) or _stops_in_a_picture(data[last_video], last_video.stop)


def _stops_in_a_picture(packet: bytes, end: int) -> bool:
    """Return whether an .mpg file's last video packet, which ends at offset `end`, was meant to have a successor.

    An interrupted copy stops between two sectors, and so between two packets, and the file states no total length.
    But a finished video's last packet is padded or carries an end code, unless it fills its sector exactly by chance.
    """
    if len(packet) < 9 or end % _DISC_SECTOR or packet.rstrip(b"\0").endswith(_MPEG_SEQUENCE_END):
        return False
    is_mpeg_2 = packet[6] >> 6 == 2
    # Padding of a few bytes goes into the packet's header, where FFmpeg always puts one such byte for MPEG-2.
    is_padded = packet[9 : 9 + packet[8]].endswith(b"\xff\xff") if is_mpeg_2 else packet[6] == 0xFF
    return not is_padded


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
