"""Locate the metadata blocks of each file format by seeking, so that the cost does not grow with the pixel data."""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import IO

from facewitness.provenance.blocks import MAX_BLOCK_BYTES, Block, BoundedReader
from facewitness.provenance.bmff import iter_bmff_blocks
from facewitness.provenance.exif import iter_exif_blocks
from facewitness.provenance.text import decode_text

_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_APP1, _APP11, _COMMENT, _START_OF_SCAN, _END_OF_IMAGE = 0xE1, 0xEB, 0xFE, 0xDA, 0xD9
_XMP_PREFIX, _EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_EXTENDED_XMP_HEADER_BYTES = len(_EXTENDED_XMP_PREFIX) + 40  # a GUID, the total size and this segment's offset
_MANIFEST_STORE_SEGMENT = re.compile(rb"JP.{10}jumb.{4,12}jumdc2pa", re.DOTALL)
_SEARCH_BYTES = 64


def iter_blocks(stream: IO[bytes]) -> Iterator[Block]:
    """Yield the blocks that precede the first structural error. The format is recognized by content."""
    with suppress(ValueError, IndexError, struct.error, OSError):
        reader = BoundedReader(stream)
        header = reader.read(0, 8)
        for signature, iter_format_blocks in _PARSERS.items():
            if re.match(signature, header, re.DOTALL):
                for block in iter_format_blocks(reader):
                    yield from _expand_exif(reader, block.data) if block.kind == "exif" else [block]
                return


def _expand_exif(reader: BoundedReader, data: bytes) -> Iterator[Block]:
    with suppress(struct.error):
        blocks = iter_exif_blocks(BoundedReader(BytesIO(data.removeprefix(b"Exif\0\0")), reader))
        yield from (block for block in blocks if block.kind != "c2pa")  # that tag is valid only in a TIFF file


def _iter_jpeg_blocks(reader: BoundedReader) -> Iterator[Block]:
    extended_xmp = []
    for marker, start, size in _iter_jpeg_segments(reader):
        if marker == _APP1:
            data = reader.read(start, size)
            if data.startswith(b"Exif\0"):
                yield Block("exif", data[6:])
            elif data.startswith(_XMP_PREFIX):
                yield Block("xmp", data)
            elif data.startswith(_EXTENDED_XMP_PREFIX):
                extended_xmp.append(data[_EXTENDED_XMP_HEADER_BYTES:])
        elif marker == _APP11 and _MANIFEST_STORE_SEGMENT.match(reader.read(start, _SEARCH_BYTES)):
            yield Block("c2pa")
        elif marker == _COMMENT:
            yield Block("text", reader.read(start, size), "JPEG", "comment")
    if extended_xmp:
        yield Block("xmp", b"".join(extended_xmp)[:MAX_BLOCK_BYTES])


def _iter_jpeg_segments(reader: BoundedReader) -> Iterator[tuple[int, int, int]]:
    """Yield each marker, and the offset and size of its payload. Like a decoder, skip padding between segments."""
    offset = 2
    while offset + 4 <= reader.size:
        if not (match := _JPEG_MARKER.search(reader.read(offset, _SEARCH_BYTES))):
            offset += _SEARCH_BYTES - 1
            continue
        if match[0][1] in (_START_OF_SCAN, _END_OF_IMAGE):
            return
        offset += match.end()
        (length,) = reader.unpack(">H", offset)
        yield match[0][1], offset + 2, length - 2
        offset += length


def _iter_png_blocks(reader: BoundedReader) -> Iterator[Block]:
    offset = 8
    while offset + 8 <= reader.size:
        size, chunk_type = reader.unpack(">I4s", offset)
        if chunk_type == b"IEND":
            return
        if chunk_type in (b"IDAT", b"fdAT"):
            offset = _find_last_equal_chunk(reader, offset, size + 12)
        elif chunk_type == b"caBX":
            yield Block("c2pa")
        elif chunk_type == b"eXIf":
            yield Block("exif", reader.read(offset + 8, size))
        elif chunk_type in (b"tEXt", b"zTXt", b"iTXt", b"comf"):  # ComfyUI writes `comf` into animated PNGs
            with suppress(ValueError, IndexError, zlib.error):
                yield _parse_png_text(reader, chunk_type, reader.read(offset + 8, size))
        offset += size + 12


def _find_last_equal_chunk(reader: BoundedReader, offset: int, stride: int) -> int:
    """Skip a run of chunks with the same size and type by exponential search. A large PNG has thousands."""
    header, step = reader.read(offset, 8), 1
    while step:
        if reader.read(offset + step * stride, 8) == header:
            offset, step = offset + step * stride, 2 * step
        else:
            step //= 2
    return offset


def _parse_png_text(reader: BoundedReader, chunk_type: bytes, data: bytes) -> Block:
    key, value = data.split(b"\0", 1)
    is_compressed = chunk_type == b"zTXt"
    if is_compressed:
        value = value[1:]
    elif chunk_type == b"iTXt":  # compression flag, method, language and translated key precede the text
        is_compressed, value = value[0] != 0, value[2:].split(b"\0", 2)[2]
    if is_compressed:
        value = reader.count_bytes(zlib.decompressobj().decompress(value, MAX_BLOCK_BYTES))
    if key == b"XML:com.adobe.xmp":
        return Block("xmp", value)
    if key in (b"Raw profile type exif", b"Raw profile type APP1", b"Raw profile type xmp"):
        profile = bytes.fromhex(value.split(maxsplit=2)[2].decode())  # ImageMagick: name, size, hexadecimal data
        return Block("xmp" if key.endswith(b"xmp") else "exif", profile)
    return Block("text", value, "PNG", decode_text(key))


def _iter_riff_blocks(reader: BoundedReader) -> Iterator[Block]:
    """WebP and AVI."""
    offset = 12
    while offset + 8 <= reader.size:
        chunk_type, size = reader.unpack("<4sI", offset)
        if chunk_type == b"C2PA":
            yield Block("c2pa")
        elif chunk_type in (b"EXIF", b"XMP ", b"_PMX"):
            yield Block("exif" if chunk_type == b"EXIF" else "xmp", reader.read(offset + 8, size))
        offset += 8 + size + size % 2


def _iter_gif_blocks(reader: BoundedReader) -> Iterator[Block]:
    """Only the extensions before the first frame: finding later ones would read all pixel data."""
    (flags,) = reader.unpack("B", 10)
    offset = 13 + (6 << (flags & 7) if flags & 0x80 else 0)  # skips the global color table
    while (header := reader.read(offset, 14)).startswith(b"!"):
        if header[3:11] == b"C2PA_GIF":
            yield Block("c2pa")
        offset, sub_blocks = offset + 2, []
        while size := reader.unpack("B", offset)[0]:
            sub_blocks.append(reader.read(offset, size + 1))
            offset += size + 1
        offset += 1
        if header[3:] == b"XMP DataXMP":  # stored without sub-block sizes
            yield Block("xmp", b"".join(sub_blocks[1:]))
        elif header[1] == _COMMENT:
            yield Block("text", b"".join(sub_block[1:] for sub_block in sub_blocks), "GIF", "comment")


_PARSERS: dict[bytes, Callable[[BoundedReader], Iterator[Block]]] = {
    rb"\xff\xd8": _iter_jpeg_blocks,
    rb"\x89PNG": _iter_png_blocks,
    rb"RIFF": _iter_riff_blocks,
    rb"II|MM": iter_exif_blocks,
    rb"GIF8": _iter_gif_blocks,
    rb"....(?:ftyp|moov|mdat|wide|free)": iter_bmff_blocks,
}
