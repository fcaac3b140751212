"""Decoding still images, and opening each type of source."""

import io
import os
import struct
import subprocess
import sys
import zlib
from contextlib import suppress

import numpy as np
import pytest
from helpers import ASTRONAUT, write_video
from hypothesis import given
from hypothesis import strategies as st
from media_helpers import PORTRAIT, assert_close, encode_hdr, encode_image
from PIL import Image, ImageCms, PngImagePlugin

from facewitness.errors import MediaError
from facewitness.media import MAX_BYTES, convert_to_rgb_image, iter_images, open_media, read_image
from facewitness.media.color import BT2020, HLG, PQ, convert_to_srgb
from facewitness.media.image import FORMATS

# What a camera stores under each EXIF orientation, given the upright image.
STORE_BY_ORIENTATION = {
    1: lambda upright: upright,
    2: np.fliplr,
    3: lambda upright: np.rot90(upright, 2),
    4: np.flipud,
    5: lambda upright: upright.swapaxes(0, 1),
    6: np.rot90,
    7: lambda upright: np.rot90(upright, 2).swapaxes(0, 1),
    8: lambda upright: np.rot90(upright, -1),
}
FORMATS_WITH_METADATA = ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"]


def build_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


@pytest.mark.parametrize("image_format", FORMATS)
def test_open_media_detects_format_by_content(image_format, tmp_path):
    path = tmp_path / "фото 1.MP4"
    path.write_bytes(encode_image(PORTRAIT, image_format))
    image = open_media(path)
    assert_close(image.pixels, PORTRAIT)
    assert image.info.codec == image_format.lower()


@pytest.mark.parametrize("image_format", FORMATS_WITH_METADATA)
@pytest.mark.parametrize("orientation", STORE_BY_ORIENTATION)
def test_open_media_applies_exif_orientation(image_format, orientation):
    stored = STORE_BY_ORIENTATION[orientation](PORTRAIT)
    image = open_media(encode_image(stored, image_format, exif=build_exif(orientation)))
    assert_close(image.pixels, PORTRAIT)
    assert (image.info.height, image.info.width) == PORTRAIT.shape[:2]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("image_format", FORMATS_WITH_METADATA)
@pytest.mark.parametrize("offset", [8, 1 << 30])
def test_orientation_with_count_of_seven_is_ignored(image_format, offset):
    exif = Image.Exif()
    exif[0x0107] = 1  # a placeholder, since some encoders remove the Orientation tag
    content = valid = encode_image(PORTRAIT, image_format, exif=exif.tobytes())
    for order in "<>":
        placeholder = struct.pack(f"{order}HHIH2x", 0x0107, 3, 1, 1)
        content = content.replace(placeholder, struct.pack(f"{order}HHII", 0x0112, 3, 7, offset))
    assert content != valid
    if image_format == "PNG":  # the chunk needs a valid checksum
        content = encode_image(PORTRAIT, "PNG", exif=content[content.index(b"eXIf") + 4 :][:26])
    assert_close(open_media(content).pixels, PORTRAIT)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
def test_corrupt_exif_never_fails_decoding(image_format):
    exif = Image.Exif()
    exif.update({0x010F: "Make", 0x011A: 72, 0x0128: 2, 0x0131: "Software"})
    valid, rng = encode_image(PORTRAIT[:32, :32], image_format, exif=exif.tobytes()), np.random.default_rng(0)
    start = valid.index(exif.tobytes()[6:])
    for _ in range(60):
        content = np.frombuffer(valid, np.uint8).copy()
        content[start + rng.integers(len(exif.tobytes()) - 6, size=3)] = rng.integers(256, size=3)
        assert open_media(content.tobytes()).pixels.shape == (32, 32, 3)


def test_orientation_is_applied_beside_unreadable_resolution():
    entries = [(0x0112, 3, 1, 6), (0x011A, 5, 9, 1 << 30), (0x0128, 3, 1, 2)]
    exif = b"Exif\0\0II*\0\x08\0\0\0\x03\0" + b"".join(struct.pack("<HHII", *entry) for entry in entries) + bytes(4)
    with pytest.warns(UserWarning):
        assert_close(read_image(encode_image(np.rot90(PORTRAIT), "JPEG", exif=exif)), PORTRAIT)


@pytest.mark.parametrize("keyword", ["workflow", "transparency", "duration", "interlace"])
def test_png_text_does_not_affect_decoding(keyword):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text(keyword, "1" * (2_000_000 if keyword == "workflow" else 1), zip=True)
    assert np.array_equal(open_media(encode_image(PORTRAIT, "PNG", pnginfo=chunks)).pixels, PORTRAIT)


def test_orientation_is_applied_beside_tag_of_wrong_type():
    orientation, resolution_as_text = struct.pack("<HHII", 0x0112, 3, 1, 6), struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    assert_close(read_image(encode_image(np.rot90(PORTRAIT), "JPEG", exif=exif)), PORTRAIT)


@pytest.mark.parametrize(("mode", "image_format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGBA", "PNG"), ("P", "PNG")])
def test_color_modes_are_converted_to_rgb(mode, image_format):
    image = Image.fromarray(PORTRAIT).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert_close(read_image(encode_image(image, image_format)), PORTRAIT)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_sixteen_bit_grayscale_is_scaled(image_format):
    gray = PORTRAIT[..., 1]
    assert np.array_equal(read_image(encode_image(gray.astype(np.uint16) * 257, image_format)), np.dstack([gray] * 3))


def test_transparent_pixels_become_white():
    assert (convert_to_rgb_image(np.dstack([PORTRAIT, np.zeros(PORTRAIT.shape[:2], np.uint8)])) == 255).all()


SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize("image_format", FORMATS_WITH_METADATA)
def test_icc_profile_is_applied(image_format):
    bgr_profile = SRGB_PROFILE.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    assert_close(read_image(encode_image(PORTRAIT[..., ::-1], image_format, icc_profile=bgr_profile)), PORTRAIT)


@pytest.mark.parametrize("profile", [SRGB_PROFILE, SRGB_PROFILE[:200], b"not a profile"], ids=range(3))
def test_srgb_or_invalid_profile_changes_no_pixel(profile):
    assert np.array_equal(read_image(encode_image(PORTRAIT, "PNG", icc_profile=profile)), PORTRAIT)


@pytest.mark.parametrize("transfer", [PQ, HLG])
@pytest.mark.parametrize("image_format", ["PNG", "HEIF", "AVIF"])
def test_hdr_image_is_tone_mapped(image_format, transfer):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([BT2020, transfer, 0, 1]))
    nclx = {"color_primaries": BT2020, "transfer_characteristics": transfer, "matrix_coefficients": 9}
    signal = (encode_hdr(PORTRAIT, transfer) >> 8).astype(np.uint8)
    content = encode_image(signal, image_format, pnginfo=chunks, quality=95, **nclx)
    if image_format == "AVIF":
        content = content.replace(b"nclx\0\x01\0\x0d", b"nclx" + struct.pack(">HH", BT2020, transfer))
    assert_close(read_image(content), PORTRAIT)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_tone_mapping_is_monotonic_and_keeps_highlights_apart(transfer):
    ramp = np.repeat(np.linspace(0, 65535, 101).astype(np.uint16)[None, :, None], 3, 2)
    levels = convert_to_srgb(ramp, BT2020, transfer)[0, :, 1].astype(int)
    reference_white = {PQ: 58, HLG: 75}[transfer]
    assert levels[0] == 0 and np.diff(levels).min() >= 0
    assert 235 < levels[reference_white] < levels[reference_white + 10] - 4


@pytest.mark.parametrize("quality", [5, 20, 50, 75, 90, 100])
def test_jpeg_quality_is_recovered_from_quantization_table(quality):
    assert open_media(encode_image(PORTRAIT, "JPEG", quality=quality)).info.jpeg_quality == quality


def test_bits_per_pixel_is_reported_for_lossy_codecs_only():
    content = encode_image(PORTRAIT, "WEBP")
    assert open_media(content).info.bits_per_pixel == 8 * len(content) / (120 * 160)
    for source in (encode_image(PORTRAIT, "WEBP", lossless=True), encode_image(PORTRAIT, "PNG"), PORTRAIT):
        info = open_media(source).info
        assert (info.width, info.height, info.jpeg_quality, info.bits_per_pixel) == (120, 160, None, None)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"optimize": True}])
@pytest.mark.parametrize("missing_bytes", [1, 2])
def test_jpeg_without_end_marker_is_decoded_exactly(options, missing_bytes):
    content = encode_image(np.rot90(PORTRAIT), "JPEG", exif=build_exif(6), **options)
    assert np.array_equal(open_media(content[:-missing_bytes]).pixels, read_image(content))


@given(st.booleans(), st.floats(0.2, 0.98))
def test_jpeg_without_all_pixel_data_is_refused(progressive, fraction):
    content = encode_image(PORTRAIT, "JPEG", progressive=progressive)
    with pytest.raises(MediaError, match="damaged"):
        open_media(content[: int(len(content) * fraction)])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("image_format", FORMATS)
def test_truncated_image_is_refused(image_format):
    content = encode_image(PORTRAIT, image_format)
    with pytest.raises(MediaError, match="damaged"):
        open_media(content[: len(content) * 2 // 3])


@pytest.mark.parametrize(
    ("name", "content", "message", "code", "kind"),
    [
        ("a.jpg", b"", "empty", "empty", "image"),
        ("a.mp4", b"", "empty", "empty", "video"),
        ("a.jpg", b"<html>Not found</html>", "not a JPEG", "unsupported_format", "image"),
        ("a.jpg", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a JPEG", "unsupported_format", "image"),
        ("a.jpg", b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom", "video is damaged or cut off", "corrupt", "video"),
        ("a.m3u8", b"#EXTM3U\n#EXTINF:1,\na.ts\n", "playlist", "unsupported_format", "video"),
        ("a.txt", b"ffconcat version 1.0\nfile a.mp4\n", "playlist", "unsupported_format", "video"),
    ],
)
def test_error_has_message_code_and_kind(name, content, message, code, kind, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(MediaError, match=message) as raised:
        open_media(tmp_path / name)
    assert (raised.value.code, raised.value.kind) == (code, kind)


def test_missing_file_fifo_and_text_stream_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    sources = {"No such file": tmp_path / "gone.jpg", "not a file": tmp_path / "pipe.jpg", "binary": io.StringIO("a")}
    for message, source in sources.items():
        with pytest.raises(MediaError, match=message):
            open_media(source)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_pixel_limit_is_checked_from_header(side):
    content = bytearray(encode_image(Image.new("L", (1, 1)), "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(MediaError, match="150 megapixels"):
        open_media(content)


def test_byte_limit_is_checked_before_reading(tmp_path):
    with (tmp_path / "big.jpg").open("wb") as file:
        file.write(encode_image(PORTRAIT, "JPEG"))
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(MediaError, match="500 MB"):
        open_media(tmp_path / "big.jpg")


@pytest.mark.parametrize("array", [np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8), np.zeros((0, 9, 3), np.uint8)])
def test_array_of_wrong_type_or_shape_is_refused(array):
    with pytest.raises(MediaError, match="uint8 array"):
        open_media(array)


@pytest.mark.parametrize("is_video", [False, True])
def test_bytes_and_streams_decode_like_path_and_stay_open(is_video, tmp_path):
    path = write_video(tmp_path / "a.mp4", [PORTRAIT] * 3) if is_video else ASTRONAUT
    content, expected = path.read_bytes(), list(iter_images(path, 3))
    after_prefix = io.BytesIO(b"prefix" + content)
    after_prefix.seek(6)
    with path.open("rb") as file, subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as pipe:
        for source in (content, bytearray(content), memoryview(content), file, after_prefix, pipe.stdout):
            assert np.array_equal(list(iter_images(source, 3)), expected)
        assert not (file.closed or after_prefix.closed or pipe.stdout.closed)


def test_opening_jpeg_does_not_import_ffmpeg():
    script = "import sys; from facewitness.media import open_media; open_media(sys.argv[1]); print('av' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, ASTRONAUT], text=True) == "False\n"


@pytest.fixture(scope="module")
def valid_files(tmp_path_factory):
    frames = [np.roll(PORTRAIT[:32, :32], shift, 1) for shift in range(6)]
    metadata = {"exif": build_exif(6), "icc_profile": SRGB_PROFILE}
    files = {name: encode_image(frames[0], name, **metadata) for name in FORMATS}
    for name in ("GIF", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "MPO"):
        files[f"{name} sequence"] = encode_image(frames[0], name, frames[1:3])
    directory = tmp_path_factory.mktemp("videos")
    codecs = dict.fromkeys(["mp4", "mkv", "avi", "ts", "flv"], "libx264") | {"webm": "libvpx-vp9", "wmv": "wmv2"}
    for suffix, codec in (codecs | {"mpg": "mpeg2video", "ogv": "libvpx"}).items():
        files[suffix] = write_video(directory / f"a.{suffix}", frames, codec, rate=25).read_bytes()
    return files


@pytest.mark.filterwarnings("ignore")
def test_mutated_files_give_pixels_or_media_error(valid_files):
    """Half of the mutations fall in the first 600 bytes, where the headers are."""
    rng = np.random.default_rng(0)
    decoded_count = 0
    for valid in valid_files.values():
        for _ in range(30):
            content = bytearray(valid)
            for _ in range(rng.integers(1, 5)):
                index = rng.integers(min(600, len(content)) if rng.random() < 0.5 else len(content))
                content[index] = rng.choice([0, 7, 255, rng.integers(256)])
            with suppress(MediaError):
                for image in iter_images(
                    content[: rng.integers(1, len(content))] if rng.random() < 0.1 else content, 9
                ):
                    assert image.dtype == np.uint8 and image.shape[2] == 3 and image.size
                    decoded_count += 1
    assert decoded_count > 500
