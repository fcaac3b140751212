"""Read text fields from EXIF data or a TIFF file. The GPS directory is never opened."""

import struct
from collections.abc import Iterator
from contextlib import suppress

from PIL.ExifTags import IFD, Base

from facewitness.provenance.blocks import Block, BoundedReader
from facewitness.provenance.text import decode_text

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_C2PA_TAG = 0xCD41
_BYTE_TYPES = (1, 2, 7)  # BYTE, ASCII, UNDEFINED
_OFFSET_FORMATS = {4: "I", 13: "I", 16: "Q", 18: "Q"}  # LONG, IFD, LONG8, IFD8
_TEXT_TAGS = {
    *(Base.Make, Base.Model, Base.Software, Base.DateTimeOriginal, Base.OffsetTimeOriginal),
    *(Base.DocumentName, Base.ImageDescription, Base.UserComment, Base.XPComment),
}


def iter_exif_blocks(reader: BoundedReader) -> Iterator[Block]:
    """Yield the blocks of every directory in the chain, and of their EXIF subdirectories.

    Pillow would load every tag's value, without a bound on their total size, and warn about malformed ones.
    """
    header = reader.read(0, 4)
    if header not in _TIFF_SIGNATURES:
        return
    order = "<" if header.startswith(b"II") else ">"
    is_big_tiff = b"+" in header
    count_format, offset_format = (order + "Q", order + "Q") if is_big_tiff else (order + "H", order + "I")
    entry_layout = struct.Struct(order + ("HHQ8s" if is_big_tiff else "HHI4s"))
    pending, visited = [*reader.unpack(offset_format, 8 if is_big_tiff else 4)], {0}
    while pending:
        if (offset := pending.pop()) in visited:
            continue
        visited.add(offset)
        with suppress(struct.error):  # a truncated directory does not hide the others
            (entry_count,) = reader.unpack(count_format, offset)
            offset += struct.calcsize(count_format)
            table = reader.read(offset, entry_count * entry_layout.size)
            for tag, value_type, size, value in entry_layout.iter_unpack(table):
                if tag == _C2PA_TAG:
                    yield Block("c2pa")
                elif tag == IFD.Exif and value_type in _OFFSET_FORMATS:
                    pending += struct.unpack_from(order + _OFFSET_FORMATS[value_type], value)
                elif value_type in _BYTE_TYPES and (tag in _TEXT_TAGS or tag == Base.XMLPacket):
                    is_inline = size <= len(value)
                    data = value[:size] if is_inline else reader.read(struct.unpack(offset_format, value)[0], size)
                    yield _build_block(Base(tag), data)
            pending[:0] = reader.unpack(offset_format, offset + len(table))


def _build_block(tag: Base, data: bytes) -> Block:
    if tag is Base.XMLPacket:
        return Block("xmp", data)
    if tag is Base.XPComment:
        text = data.decode("utf-16-le", "replace")
    elif data.startswith(b"UNICODE\0"):
        text = _decode_utf16(data[8:])
    else:
        text = decode_text(data.removeprefix(b"ASCII\0\0\0"))
    return Block("text", text.strip("\0\ufeff").encode(), "EXIF", tag.name)


def _decode_utf16(data: bytes) -> str:
    """Writers disagree on the byte order. Generation settings are mostly ASCII, whose high bytes are zero."""
    return data.decode("utf-16-be" if data[::2].count(0) >= data[1::2].count(0) else "utf-16-le", "replace")
