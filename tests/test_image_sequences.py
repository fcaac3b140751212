"""Animations and multi-page images."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from helpers import ADMIRAL, ALTERED, ASTRONAUT, write_video
from media_helpers import OTHER_PORTRAIT, PORTRAIT, assert_close, encode_image, is_close, read_samples
from PIL import Image, TiffImagePlugin

from facewitness import Verdict
from facewitness.errors import MediaError
from facewitness.media import StillImage, open_media, read_image, sequence
from facewitness.report.html import Report

ANIMATION_FORMATS = ["GIF", "PNG", "WEBP", "AVIF"]
PAGE_FORMATS = ["TIFF", "MPO", "HEIF"]


def encode_tiff(pages):
    """`pages` holds pairs of pixels and NewSubfileType."""
    stream = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(stream) as writer:
        for pixels, subfile_type in pages:
            Image.fromarray(pixels).save(writer, "TIFF", tiffinfo={254: subfile_type})
            writer.newFrame()
    return stream.getvalue()


@pytest.mark.parametrize("image_format", ANIMATION_FORMATS)
def test_short_animation_frame_is_sampled_at_its_time(image_format):
    frames = [PORTRAIT, OTHER_PORTRAIT, PORTRAIT]
    video, times, images = read_samples(encode_image(frames[0], image_format, frames[1:], duration=[20, 20, 9000]))
    assert times == pytest.approx([0, 0.02, 0.04]) and video.duration == pytest.approx(9.04)
    assert all(map(is_close, images, frames, strict=True)) and video.decode_errors == []


@pytest.mark.parametrize("image_format", PAGE_FORMATS)
def test_every_page_is_sampled_at_its_own_size(image_format):
    pages = [PORTRAIT, OTHER_PORTRAIT[:100], np.rot90(PORTRAIT)]
    video, times, images = read_samples(encode_image(pages[0], image_format, pages[1:]))
    assert times == [0, 2, 4] and all(map(is_close, images, pages, strict=True))
    assert (video.duration, video.decode_errors) == (6, [])


def test_heif_collection_starts_with_primary_image():
    _, _, images = read_samples(encode_image(PORTRAIT, "HEIF", [OTHER_PORTRAIT], primary_index=1))
    assert len(images) == 2 and all(map(is_close, images, [OTHER_PORTRAIT, PORTRAIT], strict=True))


def test_avif_collection_is_sampled_but_alpha_plane_is_not():
    """The alpha plane is a second item. Without the reference that marks it as such, it is an image of its own."""
    gray = OTHER_PORTRAIT[..., 1]
    content = encode_image(np.dstack([PORTRAIT, gray]), "AVIF")
    assert isinstance(open_media(content), StillImage)
    video, _, images = read_samples(content.replace(b"auxl", b"none"))
    assert len(images) == 2 and all(map(is_close, images, [PORTRAIT, np.dstack([gray] * 3)], strict=True))
    assert video.decode_errors == []


def test_avif_track_is_sampled_under_still_image_brand():
    content = encode_image(PORTRAIT, "AVIF", [OTHER_PORTRAIT], duration=100)
    _, _, images = read_samples(content[:8] + b"avif" + content[12:])
    assert len(images) == 2 and is_close(images[1], OTHER_PORTRAIT)


def test_heif_track_is_sampled_whole(tmp_path):
    frames = [PORTRAIT] * 21 + [OTHER_PORTRAIT] + [PORTRAIT] * 20
    path = write_video(tmp_path / "a.mp4", frames, "libx265", rate=25, brand="msf1")
    video, _, images = read_samples(path)
    assert sum(is_close(image, OTHER_PORTRAIT) for image in images) == 1 and video.decode_errors == []


def test_apng_default_image_is_sampled_with_animation():
    _, _, images = read_samples(encode_image(OTHER_PORTRAIT, "PNG", [PORTRAIT, PORTRAIT[::-1]], default_image=True))
    assert np.array_equal(images, [OTHER_PORTRAIT, PORTRAIT, PORTRAIT[::-1]])


def test_thumbnails_depth_maps_and_gain_maps_are_not_frames():
    small, mpo = OTHER_PORTRAIT[::2, ::2], encode_image(PORTRAIT, "MPO", [OTHER_PORTRAIT])
    second_size = len(mpo) - mpo.rindex(b"\xff\xd8\xff")
    gain_map = Image.fromarray(small)
    gain_map.encoderinfo = {"xmp": b'<rdf:Description hdrgm:Version="1.0"/>'}
    heif = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(PORTRAIT)).save(heif, thumbnails=[64])
    files = [
        encode_tiff([(PORTRAIT, 0), (small, 1), (small[..., 0], 4)]),
        encode_tiff([(small, 1), (PORTRAIT, 0)]),
        encode_image(PORTRAIT, "MPO", [small[..., 0]]),
        encode_image(PORTRAIT, "MPO", [gain_map]),
        mpo.replace(struct.pack("<II", 0, second_size), struct.pack("<II", 0x010001, second_size)),
        mpo[:-second_size],
        heif.getvalue(),
    ]
    for content in files:
        assert_close(open_media(content).pixels, PORTRAIT)


def test_tiff_with_only_a_preview_is_refused():
    with pytest.raises(MediaError, match="only a preview"):
        open_media(encode_tiff([(PORTRAIT, 1)]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("image_format", ["GIF", "PNG", "TIFF", "MPO"])
@pytest.mark.parametrize("fraction", [0.55, 0.9])
def test_truncated_sequence_reports_decode_error(image_format, fraction):
    content = encode_image(PORTRAIT, image_format, [OTHER_PORTRAIT, PORTRAIT[::-1]])
    video, _, images = read_samples(content[: int(len(content) * fraction)])
    assert is_close(images[0], PORTRAIT) and len(images) < 3
    assert video.decode_errors == ["one of its frames or pages is damaged, cut off or too large"]


@pytest.mark.parametrize(("limit", "value"), [("MAX_FRAMES", 2), ("MAX_TOTAL_PIXELS", 50_000)])
@pytest.mark.parametrize("image_format", ["GIF", "TIFF"])
def test_sequence_past_limit_is_refused(monkeypatch, image_format, limit, value):
    monkeypatch.setattr(sequence, limit, value)
    with pytest.raises(MediaError, match="limit"):
        open_media(encode_image(PORTRAIT, image_format, [OTHER_PORTRAIT, PORTRAIT]))


def test_scan_finds_face_that_appears_for_one_frame(detector, tmp_path):
    alone = np.pad(read_image(ASTRONAUT)[:256, 100:356], [(0, 0), (0, 512), (0, 0)])
    together = alone.copy()
    together[:150, 500:628] = read_image(ADMIRAL)[::4, ::4]
    path = tmp_path / "a.webp"
    path.write_bytes(encode_image(alone, "WEBP", [together, alone], duration=[1000, 20, 1000], lossless=True))
    details = detector.examine(path)
    assert (details.result.kind, details.result.duration) == ("video", 2.02)
    assert [[point.time for point in face.timeline] for face in details.result.faces] == [[0, 1, 1.02], [1]]
    assert Report(details, detector).run_pending_steps().clip


def test_scan_does_not_smooth_away_one_animation_frame(detector):
    genuine, altered = (read_image(path)[:320, 96:384] for path in (ASTRONAUT, ALTERED))
    frames = [genuine, genuine[:, ::-1], altered, genuine, genuine[:, ::-1]]
    result = detector.scan(encode_image(frames[0], "PNG", frames[1:], duration=40))
    probabilities = {point.time: point.probability for face in result.faces for point in face.timeline}
    assert len(probabilities) == 5
    assert len(set(probabilities.values())) >= 3  # smoothing gives all five frames their mean


def test_scan_does_not_clear_truncated_animation(detector):
    frame = read_image(ASTRONAUT)
    result = detector.scan(encode_image(frame, "PNG", [frame[:, ::-1]])[:-5000])
    assert result.verdict is not Verdict.NO_SIGN_OF_FORGERY and "partly read" in result.cautions[0]
