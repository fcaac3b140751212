"""Time `read_provenance` on small and very large files that have no credentials and no declaration."""

import argparse
import struct
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from benchmarks.table import RESULTS_DIRECTORY, write_table
from benchmarks.timing import measure_seconds
from facewitness.media import MediaInfo
from facewitness.provenance import read_provenance

TARGET_MILLISECONDS = 2
PNG_CHUNK_BYTES = 8192  # libpng's default; Pillow writes fewer and larger chunks
VIDEO_BYTES = 1_000_000_000


def write_images(directory: Path) -> Iterator[tuple[str, Path]]:
    """Noise does not compress, so the files are as large as their pixel counts allow."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6000, 8000, 3), np.uint8))
    exif = Image.Exif()
    exif.update({Base.Make: "Example", Base.Model: "Camera", Base.Software: "1.0"})
    exif.get_ifd(IFD.Exif).update({Base.DateTimeOriginal: "2026:01:02 03:04:05", Base.MakerNote: bytes(40_000)})
    settings = " ".join(f'crs:Setting{index}="0"' for index in range(150))  # as many as a raw converter writes
    xmp = f"<x:xmpmeta><rdf:RDF><rdf:Description {settings}/></rdf:RDF></x:xmpmeta>".encode()
    small = noise.crop((0, 0, 512, 512))
    variants: list[tuple[str, Image.Image, str, dict[str, Any]]] = [
        ("512 px JPEG", small, "jpg", {}),
        ("512 px JPEG with EXIF and XMP", small, "jpg", {"exif": exif, "xmp": xmp}),
        ("512 px AVIF with EXIF and XMP", small, "avif", {"exif": exif, "xmp": xmp, "speed": 10}),
        ("48-megapixel JPEG with EXIF and XMP", noise, "jpg", {"exif": exif, "xmp": xmp, "quality": 98}),
        ("48-megapixel TIFF", noise, "tif", {}),
    ]
    for name, image, suffix, options in variants:
        image.save(path := directory / f"image.{suffix}", **options)
        yield name, path
    write_png(path := directory / "image.png", np.asarray(noise))
    yield "48-megapixel PNG", path


def write_png(path: Path, pixels: np.ndarray) -> None:
    height, width = pixels.shape[:2]
    data = zlib.compress(np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0))).tobytes(), 0)
    chunks = [b"IDAT" + data[start : start + PNG_CHUNK_BYTES] for start in range(0, len(data), PNG_CHUNK_BYTES)]
    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for chunk in [b"IHDR" + struct.pack(">IIBB3x", width, height, 8, 2), *chunks, b"IEND"]:
            file.write(struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)))


def write_video(path: Path) -> Path:
    """Repeat one JPEG frame of noise, so that nothing else has to be encoded."""
    noise = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    with av.open(path, "w") as output:
        stream = output.add_stream("mjpeg", 30, width=1920, height=1080, pix_fmt="yuvj420p")
        (encoded,) = [*stream.encode(av.VideoFrame.from_ndarray(noise)), *stream.encode()]
        for index in range(VIDEO_BYTES // encoded.size + 1):
            packet = av.Packet(bytes(encoded))
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, encoded.time_base, index, index
            output.mux(packet)
    return path


def read_file(path: Path) -> None:
    with path.open("rb") as stream:
        read_provenance(stream, MediaInfo(1, 1))


def measure_file(name: str, path: Path) -> dict[str, object]:
    milliseconds = 1000 * measure_seconds(partial(read_file, path), budget_seconds=0.5)
    return {
        "file": name,
        "megabytes": round(path.stat().st_size / 1e6, 1),
        "ms": round(milliseconds, 3),
        "fraction_of_target": round(milliseconds / TARGET_MILLISECONDS, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.provenance", description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY / "provenance.csv")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary:
        rows = [measure_file(name, path) for name, path in write_images(Path(temporary))]
        rows.append(measure_file("1080p QuickTime video", write_video(Path(temporary) / "video.mov")))
    write_table(options.out, rows)


if __name__ == "__main__":
    main()
