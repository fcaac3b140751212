"""Read the structure of a HEIF or AVIF file (ISO/IEC 23008-12), of which Pillow exposes only a part."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

_IMAGE_ITEM_TYPES = (b"av01", b"hvc1", b"grid", b"iovl", b"iden")

type _Box = tuple[bytes, int, int]
"""Type, and the start and end offsets of the payload."""


@dataclass(frozen=True)
class HeifStructure:
    has_track: bool
    """Whether the file holds an image sequence."""
    item_ids: list[bytes]
    """The primary image, then the others, without tiles, thumbnails, depth maps, gain maps and alpha planes."""
    primary_id_offset: int

    def select_item(self, data: bytes, item_id: bytes) -> bytes:
        """Return the AVIF file with `item_id` as its primary image, which is the only one that libavif decodes."""
        offset = self.primary_id_offset
        return set_major_brand(data[:offset] + item_id + data[offset + len(item_id) :], b"avif")


def set_major_brand(data: bytes, brand: bytes) -> bytes:
    """libavif decodes the primary image under the brand `avif`, and the track under `avis`."""
    return data[:8] + brand + data[12:]


def parse_structure(data: bytes) -> HeifStructure:
    boxes = _index_boxes(data, 0, len(data))
    if b"meta" not in boxes:
        return HeifStructure(b"moov" in boxes, [], 0)
    meta = _index_boxes(data, boxes[b"meta"][0] + 4, boxes[b"meta"][1])
    if b"pitm" not in meta or b"iinf" not in meta:
        return HeifStructure(b"moov" in boxes, [], 0)
    offset = meta[b"pitm"][0] + 4
    primary = data[offset : offset + (4 if data[offset - 4] else 2)]
    item_types = dict(_iter_visible_items(data, *meta[b"iinf"]))
    excluded = {*_iter_dependent_items(data, *meta.get(b"iref", (0, 0)), item_types), int.from_bytes(primary)}
    others = [item for item, item_type in item_types.items() if item_type in _IMAGE_ITEM_TYPES and item not in excluded]
    return HeifStructure(b"moov" in boxes, [primary, *(item.to_bytes(len(primary)) for item in others)], offset)


def _iter_visible_items(data: bytes, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    for _, entry, _ in _iter_boxes(data, start + (8 if data[start] else 6), end):
        version, flags = data[entry], data[entry + 3]
        if version >= 2 and not flags & 1:  # bit 0 hides the item
            yield struct.unpack_from(">H2x4s" if version == 2 else ">I2x4s", data, entry + 4)


def _iter_dependent_items(data: bytes, start: int, end: int, item_types: dict[int, bytes]) -> Iterator[int]:
    id_format = "I" if data[start] else "H"
    for reference_type, entry, _ in _iter_boxes(data, start + 4, end):
        source, count = struct.unpack_from(f">{id_format}H", data, entry)
        targets = struct.unpack_from(f">{count}{id_format}", data, entry + struct.calcsize(f">{id_format}H"))
        if reference_type in (b"thmb", b"auxl"):
            yield source
        elif reference_type == b"dimg":  # the inputs of a tone map are the base image and the gain map
            yield from targets[1:] if item_types.get(source) == b"tmap" else targets


def _index_boxes(data: bytes, start: int, end: int) -> dict[bytes, tuple[int, int]]:
    return {box_type: (box_start, box_end) for box_type, box_start, box_end in _iter_boxes(data, start, end)}


def _iter_boxes(data: bytes, start: int, end: int) -> Iterator[_Box]:
    while start + 8 <= end:
        size, box_type = struct.unpack_from(">I4s", data, start)
        header_size = 16 if size == 1 else 8
        size = int.from_bytes(data[start + 8 : start + 16]) if size == 1 else size or end - start
        if size < header_size:
            return
        yield box_type, start + header_size, min(start + size, end)
        start += size
