"""Animations and multi-page images: GIF, WebP, APNG, AVIF, HEIF, TIFF and MPO."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import count
from typing import Any

import numpy as np
from PIL import Image

from facewitness.errors import MediaError
from facewitness.media.compression import build_image_info
from facewitness.media.heif import HeifStructure, parse_structure, set_major_brand
from facewitness.media.image import convert_image_errors, decode_current_frame, open_image, resize_image
from facewitness.media.types import Frame, MediaInfo, RgbImage, StillImage, Video

MAX_FRAMES = 5000
MAX_TOTAL_PIXELS = 5_000_000_000
PAGE_SECONDS = 2.0
"""Pages are scanned as a slide show, too far apart for their scores to be smoothed together."""
DEFAULT_FRAME_SECONDS = 0.1  # what browsers use for an animation frame of 10 ms or less
_TOO_MANY_PIXELS = f"frames have more than the limit of {MAX_TOTAL_PIXELS // 10**9} gigapixels in all"
_AUXILIARY_JPEG_METADATA = re.compile(rb"hdrgm:|HDRGainMap|AuxiliaryImageType|depthData|urn:iso:std:iso:ts:21496")
_MP_ENTRIES, _NEW_SUBFILE_TYPE, _SUBFILE_TYPE = 0xB002, 254, 255
_AUXILIARY_SUBFILE_BITS = 0b1101  # reduced resolution, transparency mask, depth map
_REDUCED_RESOLUTION = 2

type _FrameLoader = Callable[[], tuple[RgbImage, float]]
"""Decodes one frame, and returns it with its duration in seconds."""


@dataclass(frozen=True, eq=False)
class ImageFrame:
    time: float
    pixels: RgbImage

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    def to_image(self, size: tuple[int, int] | None = None) -> RgbImage:
        return self.pixels if size is None else resize_image(self.pixels, size)


class ImageSequence(Video):
    """Samples every distinct frame, however short. `duration` is an estimate until the frames have been iterated.

    `track` follows the frames of `loaders`: it is the part of a HEIF file that only FFmpeg decodes.
    """

    samples_every_frame = True

    def __init__(self, loaders: list[_FrameLoader], track: Video | None, info: MediaInfo, duration: float) -> None:
        super().__init__()
        self._loaders, self._track, self.info, self.duration = loaders, track, info, duration

    def iter_frames(self, *, start: float = 0.0, skip_nonreference: bool = False) -> Iterator[Frame]:
        time, pixel_count = 0.0, 0
        try:
            for index, load_frame in enumerate(self._loaders):
                with convert_image_errors():
                    pixels, seconds = load_frame()
                if (pixel_count := pixel_count + pixels.size // 3) > MAX_TOTAL_PIXELS:
                    self._add_decode_error(f"its {_TOO_MANY_PIXELS}")
                    return
                self.duration = time + (seconds or DEFAULT_FRAME_SECONDS) * (len(self._loaders) - index)
                yield ImageFrame(time, pixels)
                time += seconds
            if self._track:
                self.duration = self._track.duration
                yield from self._track.iter_frames()
                for message in self._track.decode_errors:
                    self._add_decode_error(message)
        except MediaError:
            if not self._loaders:
                raise
            self._add_decode_error("one of its frames or pages is damaged, cut off or too large")

    def iter_samples(self, interval: float, min_count: int) -> Iterator[Frame]:
        previous = None
        for frame in self.iter_frames():
            sample = ImageFrame(frame.time, frame.to_image())
            if (
                not previous
                or sample.time - previous.time >= interval
                or not np.array_equal(sample.pixels, previous.pixels)
            ):
                previous = sample
                yield sample

    def count_frames(self) -> int:
        return len(self._loaders) + (self._track.count_frames() if self._track else 0)


def open_image_file(data: bytes) -> StillImage | ImageSequence:
    """Decode the first frame, and return a sequence if the file has more."""
    with convert_image_errors():
        if data[4:8] != b"ftyp":
            image = open_image(data)
            loaders, track = _list_frames(image, data), None
        elif (structure := parse_structure(data)).has_track and not structure.item_ids and data[8:12] != b"avis":
            track = _open_track(data)
            return ImageSequence([], track, track.info, track.duration)
        else:
            image = open_image(data)
            loaders = _list_heif_frames(image, data, structure)
            track = _open_track(data) if structure.has_track and image.format == "HEIF" else None
        pixels, seconds = loaders[0]()
        height, width = pixels.shape[:2]
        if len(loaders) * width * height > MAX_TOTAL_PIXELS:
            raise MediaError(f"the {_TOO_MANY_PIXELS}", "too_large")
        info = build_image_info(image, (width, height), data, len(loaders))
    if len(loaders) == 1 and not track:
        return StillImage(pixels, info)
    return ImageSequence(loaders, track, info, len(loaders) * (seconds or DEFAULT_FRAME_SECONDS))


def _list_frames(image: Image.Image, data: bytes) -> list[_FrameLoader]:
    if image.format in ("TIFF", "MPO"):
        indices = _list_tiff_pages(open_image(data)) if image.format == "TIFF" else _list_mpo_pages(open_image(data))
        return [partial(_load_page, image, data, index, PAGE_SECONDS) for index in indices]
    frame_count = _count_gif_frames(open_image(data)) if image.format == "GIF" else getattr(image, "n_frames", 1)
    return [partial(_load_animation_frame, image, data, index) for index in range(_check_frame_count(frame_count))]


def _count_gif_frames(image: Any) -> int:
    """Counting parses the file. A frame at which that fails is counted, so that the failure to load it is reported."""
    try:
        return int(image.n_frames)
    except Exception:
        return int(image.tell()) + 2


def _list_tiff_pages(image: Any) -> list[int]:
    indices: list[int] = []
    for index in count():
        _check_frame_count(index)
        try:
            image.seek(index)
        except EOFError:
            break
        except Exception:  # listed, so that the failure to load it is reported
            return [*indices, index]
        tags = image.tag_v2
        if (
            not tags.get(_NEW_SUBFILE_TYPE, 0) & _AUXILIARY_SUBFILE_BITS
            and tags.get(_SUBFILE_TYPE) != _REDUCED_RESOLUTION
        ):
            indices.append(index)
    if not indices:
        raise MediaError(
            "only a preview of this photo can be read, as in a camera's raw file: export it as JPEG or PNG",
            "unsupported_format",
        )
    return indices


def _list_mpo_pages(image: Any) -> list[int]:
    """Phones store gain maps and depth maps with the type `Undefined`, as Pillow does ordinary pages."""
    indices, entries, is_color = [0], image.mpinfo[_MP_ENTRIES], image.mode != "L"
    for index in range(1, _check_frame_count(image.n_frames)):
        entry_type = entries[index]["Attribute"]["MPType"]
        with suppress(Exception):  # editors keep the index, but drop the images that it lists
            image.seek(index)
            is_auxiliary = entry_type == "Undefined" and (
                (is_color and image.mode == "L")
                or any(_AUXILIARY_JPEG_METADATA.search(segment) for _, segment in image.applist)
            )
            if not is_auxiliary and "Thumbnail" not in entry_type:
                indices.append(index)
    return indices


def _list_heif_frames(image: Any, data: bytes, structure: HeifStructure) -> list[_FrameLoader]:
    """The primary image is first. Beside a track it is a cover, which takes no time but which some viewers show."""
    seconds = 0.0 if structure.has_track else PAGE_SECONDS
    if image.format == "HEIF":
        indices = sorted(range(_check_frame_count(image.n_frames)), key=lambda index: index != image.tell())
        return [partial(_load_page, image, data, index, seconds) for index in indices]
    _check_frame_count(len(structure.item_ids))
    items: list[_FrameLoader] = [
        partial(_load_avif_item, data, structure, item_id, seconds) for item_id in structure.item_ids
    ]
    if structure.has_track or not items:
        return items + _list_frames(open_image(set_major_brand(data, b"avis")), data)
    return items


def _open_track(data: bytes) -> Video:
    from facewitness.media.video import ContainerVideo  # FFmpeg is slow to import

    track = ContainerVideo(BytesIO(data))
    _check_frame_count(track.count_frames())
    return track


def _load_page(image: Image.Image, data: bytes, index: int, seconds: float) -> tuple[RgbImage, float]:
    image.seek(index)
    return decode_current_frame(image, data), seconds


def _load_animation_frame(image: Image.Image, data: bytes, index: int) -> tuple[RgbImage, float]:
    image.seek(index)
    pixels = decode_current_frame(image, data)
    milliseconds = image.info.get("duration", 0)
    return pixels, milliseconds / 1000 if milliseconds > 10 else DEFAULT_FRAME_SECONDS


def _load_avif_item(data: bytes, structure: HeifStructure, item_id: bytes, seconds: float) -> tuple[RgbImage, float]:
    return decode_current_frame(open_image(structure.select_item(data, item_id)), data), seconds


def _check_frame_count(frame_count: int) -> int:
    if frame_count > MAX_FRAMES:
        raise MediaError(f"the file has more than the limit of {MAX_FRAMES} frames or pages", "too_large")
    return frame_count
