"""Byte-level repairs of files whose pixels are intact, but which Pillow rejects and viewers accept."""

import re
import struct
import zlib

MASKED_EXIF = b"Xxif"
# For each byte order: an IFD entry for Orientation whose count is not 1, and a valid entry for "as stored".
_ORIENTATION_REPAIRS = [
    (re.compile(rb"\x12\x01\x03\0[^\x01]\0\0\0....", re.DOTALL), struct.pack("<HHIH2x", 0x112, 3, 1, 1)),
    (re.compile(rb"\x01\x12\0\x03\0\0\0[^\x01]....", re.DOTALL), struct.pack(">HHIH2x", 0x112, 3, 1, 1)),
]
_PNG_TEXT_CHUNKS, _PNG_METADATA_CHUNKS = (b"tEXt", b"zTXt", b"iTXt"), (b"eXIf", b"iCCP", b"pHYs", b"tIME")
_START_OF_PROGRESSIVE_FRAME = b"\xff\xc2"
_START_OF_SCAN = re.compile(rb"\xff\xda..(.)", re.DOTALL)


def repair_orientation(data: bytes) -> bytes:
    for malformed_entry, valid_entry in _ORIENTATION_REPAIRS:
        data = malformed_entry.sub(valid_entry, data)
    return data


def mask_exif(data: bytes) -> bytes:
    """Rename a JPEG's EXIF segment or an AVIF's EXIF item, so that it is not parsed while the file is opened."""
    return data.replace(b"Exif", MASKED_EXIF, 1)


def strip_png_metadata(data: bytes) -> bytes:
    """Remove text chunks, and other metadata chunks with a wrong checksum.

    Pillow refuses text over 1 MB, and lets keywords such as `transparency` overwrite the image's properties.
    """
    kept: list[memoryview] = []
    view, kept_from, offset = memoryview(data), 0, 8
    while offset + 12 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        end = offset + 12 + length
        if chunk_type in _PNG_TEXT_CHUNKS or (
            chunk_type in _PNG_METADATA_CHUNKS
            and zlib.crc32(view[offset + 4 : end - 4]) != int.from_bytes(view[end - 4 : end])
        ):
            kept.append(view[kept_from:offset])
            kept_from = end
        offset = end
    return b"".join([*kept, view[kept_from:]]) if kept else data


def count_final_coefficients(data: bytes) -> int:
    """Count the DCT coefficients, over all components, whose last bit a progressive JPEG's scans deliver."""
    coefficient_count = 0
    for scan in _START_OF_SCAN.finditer(data, max(0, data.rfind(_START_OF_PROGRESSIVE_FRAME))):
        component_count = ord(scan[1])
        first, last, approximation = struct.unpack_from("3B", data, scan.end() + 2 * component_count)
        coefficient_count += 0 if approximation & 0xF else component_count * (last - first + 1)
    return coefficient_count
