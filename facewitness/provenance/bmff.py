"""Locate the metadata blocks of an ISO base media file: MP4, QuickTime, HEIF or AVIF."""

from collections.abc import Iterator
from io import BytesIO

from facewitness.provenance.blocks import Block, BoundedReader

_C2PA_UUID = bytes.fromhex("d8fec3d61b0e483c92975828877ec481")
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_XMP_CONTENT_TYPE = b"application/rdf+xml"


def iter_bmff_blocks(reader: BoundedReader) -> Iterator[Block]:
    for box_type, start, end in _iter_boxes(reader, 0, reader.size):
        if box_type == b"moof":  # metadata precedes the fragments, of which there can be thousands
            return
        if box_type == b"uuid":
            uuid = reader.read(start, 16)
            if uuid == _C2PA_UUID:
                yield Block("c2pa")
            elif uuid == _XMP_UUID:
                yield Block("xmp", reader.read(start + 16, end - start - 16))
        elif box_type == b"moov":
            xmp_start, xmp_end = _find_box(reader, *_find_box(reader, start, end, b"udta"), b"XMP_")
            if xmp_start:
                yield Block("xmp", reader.read(xmp_start, xmp_end - xmp_start))
        elif box_type == b"meta":
            yield from _iter_item_blocks(reader, start + 4, end)


def _iter_boxes(reader: BoundedReader, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield each box's type, and the start and end offsets of its payload."""
    while start + 8 <= end:
        size, box_type = reader.unpack(">I4s", start)
        payload_start = start + 8
        if size == 1:
            size, payload_start = reader.unpack(">Q", payload_start)[0], start + 16
        start = min(start + size, end) if size else end
        if start < payload_start:
            return
        yield box_type, payload_start, start


def _find_box(reader: BoundedReader, start: int, end: int, box_type: bytes) -> tuple[int, int]:
    """Return the payload's offsets, or (0, 0) if there is no such box."""
    return next((box[1:] for box in _iter_boxes(reader, start, end) if box[0] == box_type), (0, 0))


def _iter_item_blocks(reader: BoundedReader, start: int, end: int) -> Iterator[Block]:
    """HEIF stores EXIF and XMP as items, which `iinf` lists and `iloc` locates."""
    info_start, info_end = _find_box(reader, start, end, b"iinf")
    is_exif_by_item = {}
    for _, entry, entry_end in _iter_boxes(reader, info_start + (8 if reader.read(info_start, 1)[0] else 6), info_end):
        data = reader.read(entry, entry_end - entry)
        id_end = 6 if data[0] == 2 else 8
        is_exif = data[id_end + 2 : id_end + 6] == b"Exif"
        if is_exif or _XMP_CONTENT_TYPE in data:
            is_exif_by_item[int.from_bytes(data[4:id_end])] = is_exif
    if not is_exif_by_item:
        return
    table_start, table_end = _find_box(reader, start, end, b"iloc")
    inline_start, _ = _find_box(reader, start, end, b"idat")
    for item_id, extents in _iter_item_extents(reader, reader.read(table_start, table_end - table_start), inline_start):
        if item_id in is_exif_by_item:
            data = b"".join(reader.read(offset, size) for offset, size in extents)
            yield (
                Block("exif", data[4 + int.from_bytes(data[:4]) :]) if is_exif_by_item[item_id] else Block("xmp", data)
            )


def _iter_item_extents(
    reader: BoundedReader, payload: bytes, inline_start: int
) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Parse the `payload` of `iloc` into item ids, each with the file offset and size of its extents."""
    table = BytesIO(payload)

    def read_integer(size: int) -> int:
        return int.from_bytes(reader.count_bytes(table.read(size)))  # counted, since the table declares its own length

    version = read_integer(4) >> 24
    offset_size, length_size = divmod(read_integer(1), 16)
    base_size, index_size = divmod(read_integer(1), 16)
    id_size = 4 if version == 2 else 2
    for _ in range(read_integer(id_size)):
        item_id = read_integer(id_size)
        is_inline = version > 0 and read_integer(2) & 0xF == 1
        read_integer(2)  # data reference index
        base = read_integer(base_size) + (inline_start if is_inline else 0)
        extents = []
        for _ in range(read_integer(2)):
            read_integer(index_size if version else 0)
            extents.append((base + read_integer(offset_size), read_integer(length_size)))
        yield item_id, extents
