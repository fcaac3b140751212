"""Containers, stream selection, timestamps, damage and frame conversion. No network runs here."""

import io
import os
from fractions import Fraction

import av
import numpy as np
import pytest
from av.codec.context import Flags
from av.stream import Disposition
from helpers import ASTRONAUT, write_video
from media_helpers import OTHER_PORTRAIT, PORTRAIT, assert_close, encode_hdr, is_close, read_samples

from facewitness.errors import MediaError
from facewitness.media import open_video, read_image
from facewitness.media.color import BT2020, HLG, PQ
from facewitness.media.interlacing import is_combed

CODEC_BY_SUFFIX = dict.fromkeys(["mp4", "3gp", "mkv", "ts", "m2ts", "flv", "nut"], "libx264") | {
    "webm": "libvpx",
    "ogv": "libvpx",
    "wmv": "wmv2",
    "mpg": "mpeg2video",
    "mxf": "mpeg2video",
    "avi": "mpeg4",
    "h264": "libx264",
}


def build_noisy_frames(count):
    rng = np.random.default_rng(0)
    return [PORTRAIT // 8 * 7 + rng.integers(24, size=PORTRAIT.shape, dtype=np.uint8) for _ in range(count)]


def write_streams(path, streams, codec="libx264", *, rate=10, first_pts=0, configure=None, audio_seconds=0, **options):
    """Write one video stream for each list of images or frames. `configure` receives each stream before encoding."""
    with av.open(path, "w", options=options) as output:
        encoders = []
        for images in streams:
            frames = [
                av.VideoFrame.from_ndarray(image.copy()) if isinstance(image, np.ndarray) else image for image in images
            ]
            settings = {"crf": "12", "preset": "veryfast"} if codec == "libx264" else {"b": "2M"}
            stream = output.add_stream(codec, rate, settings, width=frames[0].width, height=frames[0].height)
            stream.codec_context.gop_size = 10
            if configure:
                configure(stream)
            encoders.append((stream, frames))
        if audio_seconds:
            audio = output.add_stream("libopus" if path.suffix == ".webm" else "aac", 48_000, layout="mono")
            noise = np.random.default_rng(0).uniform(-1, 1, (1, 48_000 * audio_seconds)).astype(np.float32)
            sound = av.AudioFrame.from_ndarray(noise, "flt", "mono")
            sound.sample_rate, sound.pts, sound.time_base = 48_000, 0, Fraction(1, 48_000)
            output.mux([*audio.encode(sound), *audio.encode()])
        for stream, frames in encoders:
            for index, frame in enumerate(frames):
                frame.pts = first_pts + index
                output.mux(stream.encode(frame))
            output.mux(stream.encode())
    return path


def overwrite_with_zeros(path, start, end):
    content = np.fromfile(path, np.uint8)
    content[int(start * len(content)) : int(end * len(content))] = 0
    content.tofile(path)


@pytest.mark.parametrize("suffix", CODEC_BY_SUFFIX)
def test_container_is_read_whole_by_content(suffix, tmp_path):
    path = write_streams(
        tmp_path / f"a.{suffix}", [[PORTRAIT] * 13 + [OTHER_PORTRAIT] * 12], CODEC_BY_SUFFIX[suffix], rate=25
    )
    video, times, images = read_samples(path.rename(tmp_path / "a.jpg"))
    assert video.decode_errors == [] and video.duration == pytest.approx(1, abs=0.1)
    assert len(times) >= 12 and times[0] < 0.1 and times[-1] > 0.85
    assert is_close(images[0], PORTRAIT) and is_close(images[-1], OTHER_PORTRAIT)
    assert (video.info.width, video.info.height) == (120, 160)


@pytest.mark.parametrize("suffix", ["mkv", "webm", "mp4", "ts", "flv", "wmv"])
@pytest.mark.parametrize("start", [1, 60, 20_000])
def test_timestamps_are_relative_to_first_frame(suffix, start, tmp_path):
    path = write_streams(
        tmp_path / f"a.{suffix}", [[PORTRAIT] * 25], CODEC_BY_SUFFIX[suffix], rate=25, first_pts=25 * start
    )
    video, times, _ = read_samples(path)
    assert video.decode_errors == [] and video.duration == pytest.approx(1, abs=0.1)
    assert times[0] == pytest.approx(0, abs=1e-3) and times[-1] > 0.85


@pytest.mark.parametrize("second_start", [0, 50_000])
def test_concatenated_transport_streams_are_sampled_in_turn(second_start, tmp_path):
    first = write_streams(tmp_path / "a.ts", [[PORTRAIT] * 20])
    second = write_streams(tmp_path / "b.ts", [[OTHER_PORTRAIT[:96]] * 20], first_pts=10 * second_start)
    video, times, images = read_samples(first.read_bytes() + second.read_bytes())
    assert video.duration == pytest.approx(4, abs=0.1) and video.decode_errors == []
    assert [is_close(image, OTHER_PORTRAIT[:96]) for image in images] == [time > 1.95 for time in times]
    assert times[-1] > 3.5


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("default_index", [0, 1])
def test_default_stream_is_sampled_and_other_is_reported(suffix, default_index, tmp_path):
    def set_default(stream):
        stream.disposition = Disposition.default if stream.index == default_index else Disposition(0)

    streams = [[PORTRAIT] * 5, [OTHER_PORTRAIT] * 5]
    video, _, images = read_samples(write_streams(tmp_path / f"a.{suffix}", streams, configure=set_default))
    assert all(map(is_close, images, streams[default_index], strict=True)) and len(images) == 5
    assert video.decode_errors == ["only one of its 2 video streams was scanned"]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_one_frame_cover_is_skipped(suffix, tmp_path):
    video, _, images = read_samples(write_streams(tmp_path / f"a.{suffix}", [[PORTRAIT], [OTHER_PORTRAIT] * 5]))
    assert [is_close(image, OTHER_PORTRAIT) for image in images] == [True] * 5 and video.decode_errors == []


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        *((suffix, {}) for suffix in ("webm", "mkv", "ts", "flv", "wmv", "mpg", "avi", "mp4", "ogv")),
        ("webm", {"live": "1"}),
        ("mp4", {"movflags": "frag_keyframe+empty_moov"}),
        *((suffix, {"audio_seconds": 6}) for suffix in ("webm", "mkv", "ts", "flv")),
    ],
)
def test_zeroed_middle_is_reported(suffix, options, tmp_path):
    path = write_streams(tmp_path / f"a.{suffix}", [build_noisy_frames(60)], CODEC_BY_SUFFIX[suffix], **options)
    assert read_samples(path)[0].decode_errors == []
    overwrite_with_zeros(path, 0.2, 0.8)
    assert read_samples(path)[0].decode_errors


@pytest.mark.parametrize(("start", "end"), [(0.01, 0.5), (0.5, 1), (0.45, 0.5)])
@pytest.mark.parametrize("suffix", ["webm", "mkv", "ts"])
def test_zeroed_beginning_end_or_short_span_is_reported(suffix, start, end, tmp_path):
    path = write_streams(tmp_path / f"a.{suffix}", [build_noisy_frames(60)], CODEC_BY_SUFFIX[suffix])
    overwrite_with_zeros(path, start, end)
    assert read_samples(path)[0].decode_errors


@pytest.mark.parametrize("suffix", ["webm", "mkv", "mp4", "ts", "flv"])
def test_variable_frame_rate_is_whole_and_held_frames_are_sampled(suffix, tmp_path):
    milliseconds = [0, 30, 60, 5000, 5030, 5060, 9000, 9030]
    frames = [OTHER_PORTRAIT if time in (60, 5060) else PORTRAIT for time in milliseconds]
    path = write_video(tmp_path / f"a.{suffix}", frames, CODEC_BY_SUFFIX[suffix], rate=30, times=milliseconds)
    video, times, images = read_samples(path)
    held_times = [time for time, image in zip(times, images, strict=True) if is_close(image, OTHER_PORTRAIT)]
    assert held_times == pytest.approx([0.06, 5.06], abs=0.002) and video.decode_errors == []


@pytest.mark.parametrize("prefix", [b"", bytes(4)], ids=["ts", "m2ts"])
def test_transport_stream_with_late_second_stream_is_reported(prefix, tmp_path):
    main = write_streams(tmp_path / "a.ts", [[PORTRAIT[:32, :32]] * 150], muxrate="2000000").read_bytes()
    content = (
        main + write_streams(tmp_path / "b.ts", [[OTHER_PORTRAIT] * 5], mpegts_start_pid="600").read_bytes() + main
    )
    content = b"".join(prefix + content[offset : offset + 188] for offset in range(0, len(content), 188))
    with av.open(io.BytesIO(content)) as container:
        assert len(container.streams.video) == 1
    assert "only one of its 2 video streams was scanned" in read_samples(content)[0].decode_errors


def test_constant_bit_rate_padding_is_not_damage(tmp_path):
    path = write_streams(tmp_path / "a.ts", [[PORTRAIT] * 30], muxrate="2000000")
    assert read_samples(path)[0].decode_errors == []


def test_transport_stream_that_starts_between_key_frames_is_whole(tmp_path):
    content = write_streams(tmp_path / "a.ts", [build_noisy_frames(60)]).read_bytes()
    video, times, _ = read_samples(content[len(content) // 188 // 12 * 188 :])
    assert video.decode_errors == [] and len(times) >= 12


def test_truncated_video_stream_is_reported_beside_longer_audio(tmp_path):
    path = write_streams(tmp_path / "a.mp4", [build_noisy_frames(30)], audio_seconds=6, movflags="faststart")
    assert read_samples(path)[0].decode_errors == []
    os.truncate(path, path.stat().st_size // 2)
    assert "breaks off" in read_samples(path)[0].decode_errors[0]


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_duration_limit_applies_with_and_without_header(suffix, tmp_path):
    with pytest.raises(MediaError, match="longer than the limit") as raised:
        open_video(write_streams(tmp_path / f"a.{suffix}", [[PORTRAIT] * 20]), max_seconds=1)
    assert (raised.value.code, raised.value.kind) == ("too_long", "video")


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_applied(quarter_turns, is_mirrored, tmp_path):
    """FFmpeg defines the matrix as a counterclockwise rotation, followed by the flip."""
    stored = np.rot90(np.fliplr(PORTRAIT) if is_mirrored else PORTRAIT, -quarter_turns)
    path = write_streams(
        tmp_path / "a.mp4",
        [[stored] * 2],
        configure=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored),
    )
    video, _, images = read_samples(path)
    assert_close(images[0], PORTRAIT)
    assert (video.info.width, video.info.height) == (120, 160)


@pytest.mark.parametrize("is_flagged", [False, True])
@pytest.mark.parametrize("field_shift", [0, 8])
def test_only_combed_frames_are_deinterlaced(field_shift, is_flagged, tmp_path):
    def set_flags(stream):
        if is_flagged:
            stream.codec_context.flags |= Flags.interlaced_dct

    progressive = read_image(ASTRONAUT)[:256, 96:352]
    woven = progressive.copy()
    woven[1::2] = np.roll(progressive, field_shift, 1)[1::2]
    with open_video(write_streams(tmp_path / "a.mp4", [[woven] * 2], configure=set_flags)) as video:
        frame, _ = video.iter_frames()
    assert frame.decoded.interlaced_frame == is_flagged and is_combed(frame.decoded) == bool(field_shift)
    assert_close(frame.to_image(), progressive, tolerance=5)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_hdr_video_is_tone_mapped(transfer, tmp_path):
    def set_color(stream):
        encoder = stream.codec_context
        encoder.pix_fmt, encoder.color_trc = "yuv420p10le", transfer
        encoder.color_primaries = encoder.colorspace = BT2020

    frame = av.VideoFrame.from_ndarray(encode_hdr(PORTRAIT, transfer), "rgb48le")
    frame = frame.reformat(format="yuv420p10le", dst_colorspace="bt2020")
    _, _, (image,) = read_samples(write_streams(tmp_path / "a.mp4", [[frame]], configure=set_color))
    assert_close(image, PORTRAIT, tolerance=5)


def test_info_reports_quantizer_and_bits_per_pixel(tmp_path):
    def read_info(quantizer):
        def set_quantizer(stream):
            stream.codec_context.options = {"qp": str(quantizer), "x264-params": "ipratio=1:pbratio=1"}

        return read_samples(write_streams(tmp_path / "a.mp4", [build_noisy_frames(5)], configure=set_quantizer))[0].info

    light, heavy = read_info(20), read_info(40)
    assert (light.codec, light.h264_quantizer, heavy.h264_quantizer) == ("h264", 20, 40)
    assert light.bits_per_pixel > 4 * heavy.bits_per_pixel > 0
