"""Decode one image, or one frame of a file, to the upright sRGB pixels that a viewer shows."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import IO, Any

import cv2
import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from facewitness.errors import MediaError
from facewitness.media import malformed
from facewitness.media.color import apply_icc_profile, convert_to_srgb, needs_conversion
from facewitness.media.files import NOT_MEDIA, FileSource, convert_errors, get_stream_size, open_stream, read_bytes
from facewitness.media.types import RgbImage

MAX_BYTES = 500_000_000
MAX_PIXELS = 150_000_000
MIN_HALVED_SIDE = 1024  # at this size, the last row or column of an odd size is negligible
# An allowlist, because some of Pillow's other plugins (EPS) start external programs.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
_TOO_MANY_PIXELS = f"the picture has more than the limit of {MAX_PIXELS // 10**6} megapixels"
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_CICP_TAG = re.compile(rb"colrnclx\0(.)\0(.)|\0\0\0\x04cICP(.)(.)", re.DOTALL)
_END_OF_IMAGE = b"\xff\xd9"

pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS applies instead


def read_image(source: FileSource) -> RgbImage:
    """Decode the first or primary image, whatever the suffix. A scan uses `open_media`, which reads every frame."""
    with open_stream(source) as stream:
        return decode_image(stream)


def decode_image(stream: IO[bytes]) -> RgbImage:
    """As `read_image`, for a seekable stream."""
    data = read_image_bytes(stream)
    with convert_image_errors():
        return decode_current_frame(open_image(data), data)


def read_image_bytes(stream: IO[bytes]) -> bytes:
    if get_stream_size(stream) > MAX_BYTES:
        raise MediaError(f"the photo is larger than the limit of {MAX_BYTES // 10**6} MB", "too_large")
    return read_bytes(stream)


@contextmanager
def convert_image_errors() -> Iterator[None]:
    with convert_errors("the photo is damaged or cut off"):
        try:
            yield
        except Image.DecompressionBombError as error:
            raise MediaError(_TOO_MANY_PIXELS, "too_large") from error
        except UnidentifiedImageError as error:
            raise MediaError(NOT_MEDIA, "unsupported_format") from error


def open_image(data: bytes) -> Image.Image:
    """Parse the header. No pixels are decoded."""
    if data.startswith((b"II", b"MM")) or data[4:8] == b"ftyp":  # these plugins read the orientation while opening
        data = malformed.repair_orientation(data)
    elif data.startswith(b"\x89PNG"):
        data = malformed.strip_png_metadata(data)
    try:
        return Image.open(BytesIO(data), formats=FORMATS)
    except Exception:  # the JPEG and AVIF plugins also fail on malformed EXIF data
        image = Image.open(BytesIO(malformed.mask_exif(data)), formats=FORMATS)
    for _, segment in getattr(image, "applist", []):
        if segment.startswith(malformed.MASKED_EXIF):  # its orientation may still be valid
            with suppress(Exception):
                image.getexif().load(b"Exif" + segment[4:])
    return image


def decode_current_frame(image: Image.Image, data: bytes) -> RgbImage:
    """Decode the frame at `image.tell()`. `data` is the file that `image` was opened from."""
    _check_pixel_count(image.width * image.height)
    try:
        image.load()
    except OSError:
        if image.format != "JPEG" or (completed := _decode_unterminated_jpeg(data)) is None:
            raise
        image = completed
    transpose = _get_transpose(image)
    profile = image.info.get("icc_profile")
    rgb = _convert_to_rgb(image, profile if isinstance(profile, bytes) else None)
    pixels = np.asarray(rgb if transpose is None else rgb.transpose(transpose))
    if not profile and (cicp := _get_cicp(image, data)) and needs_conversion(*cicp):
        return convert_to_srgb(pixels * np.uint16(257), *cicp)
    return pixels


def convert_to_rgb_image(array: NDArray[Any]) -> RgbImage:
    """Validate a grayscale, RGB or RGBA uint8 array, and return it as RGB."""
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or array.size == 0:
        raise MediaError(
            f"expected a uint8 array of height x width x 3 (RGB), got {array.dtype} {array.shape}", "unsupported_format"
        )
    _check_pixel_count(array.shape[0] * array.shape[1])
    return np.asarray(_convert_to_rgb(Image.fromarray(array), None))


def downscale_image(image: RgbImage, max_side: int) -> RgbImage:
    """Return a copy whose longer side is at most `max_side` pixels."""
    height, width = image.shape[:2]
    scale = min(1.0, max_side / max(height, width))
    return resize_image(image, (max(1, round(width * scale)), max(1, round(height * scale))))


def resize_image(image: RgbImage, size: tuple[int, int]) -> RgbImage:
    """Return a copy of `size` (width, height), resampled by area averaging."""
    # OpenCV halves an even size several times faster than it scales by any other factor.
    while max(image.shape[:2]) > MIN_HALVED_SIDE and image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        rows, columns = (length // 2 for length in image.shape[:2])
        halved = cv2.resize(image[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
        image = np.asarray(halved, np.uint8)
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)


def _check_pixel_count(pixel_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise MediaError(_TOO_MANY_PIXELS, "too_large")


def _get_transpose(image: Image.Image) -> Image.Transpose | None:
    """Like a viewer, ignore malformed EXIF data. Pillow's TIFF plugin has already applied and removed the tag."""
    with suppress(Exception):
        if (raw_exif := image.info.get("exif")) and malformed.repair_orientation(raw_exif) != raw_exif:
            return None
        return _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _get_cicp(image: Image.Image, data: bytes) -> tuple[int, int] | None:
    """Return the H.273 primaries and transfer function. Pillow does not report them for AVIF and PNG."""
    if nclx := image.info.get("nclx_profile"):
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    if image.format in ("AVIF", "PNG") and (match := _CICP_TAG.search(data, 0, 1 << 14)):
        primaries, transfer = (ord(group) for group in match.groups() if group)
        return primaries, transfer
    return None


def _decode_unterminated_jpeg(data: bytes) -> Image.Image | None:
    """Decode a JPEG that lacks its end marker, or return None if pixel data is missing too.

    libjpeg fills missing data silently. The data is complete if the result does not depend on what is appended.
    """
    first, second = (
        open_image(data.removesuffix(b"\xff") + padding * 256 + _END_OF_IMAGE) for padding in (b"\x00", b"\xb6\x5d")
    )
    if first.info.get("progressive") and malformed.count_final_coefficients(data) < 64 * len(first.getbands()):
        return None
    return first if first.tobytes() == second.tobytes() else None


def _convert_to_rgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips these values to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise MediaError(
            "32-bit pixels have no agreed white level: save the photo with 8 or 16 bits", "unsupported_format"
        )
    is_grayscale = image.mode in ("L", "LA")
    if image.has_transparency_data:  # the colour under a transparent pixel is not visible
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if icc_profile:
        mode = "L" if is_grayscale else "CMYK" if image.mode == "CMYK" else "RGB"
        image = apply_icc_profile(image if image.mode == mode else image.convert(mode), icc_profile)
    return image if image.mode == "RGB" else image.convert("RGB")
