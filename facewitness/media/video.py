"""Decode the video stream that a player shows, and report every part of the file that was not decoded."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from statistics import median
from typing import IO

import av
from av.container import InputContainer
from av.stream import Disposition

from facewitness.errors import MediaError
from facewitness.media.container import (
    DECODER_OPTIONS,
    DEFAULT_FRAME_SECONDS,
    MAX_FRAME_PIXELS,
    PacketIndex,
    StreamClock,
    get_start_time,
    iter_packets,
    list_video_streams,
    open_container,
)
from facewitness.media.files import MAX_SECONDS, NOT_MEDIA, convert_errors, get_stream_size
from facewitness.media.transport_stream import count_video_pids
from facewitness.media.types import MediaInfo, Video
from facewitness.media.video_frame import VideoFrame

MAX_SKIPPABLE_FRAME_SECONDS = 0.11
"""Non-reference frames are skipped only in a stream where no frame lasts longer: in a slide show, each one matters."""
MIN_SKIPPABLE_FRAME_RATE = 20
MAX_UNDECODED_SECONDS = 1.5  # allows for skipped non-reference frames, and a recording that starts between key frames
MAX_COVER_SECONDS = 1.0
MAX_PIXEL_ASPECT_RATIO = 3.0
_DAMAGED = "the video is damaged or cut off"
_QUANTIZER_OPTIONS = {"export_side_data": "venc_params"}


class UnknownContainerError(MediaError):
    """FFmpeg recognizes no allowed format with an intact header."""


class ContainerVideo(Video):
    """Indexes the packets, and decodes nothing yet. Raises `MediaError` if the file is no video or is past a limit.

    `info` has the upright size once a frame has been decoded.
    """

    def __init__(self, stream: IO[bytes], max_seconds: float = MAX_SECONDS) -> None:
        super().__init__()
        self._source = stream
        file_size = get_stream_size(stream)
        with self._open() as container:
            if not (streams := list_video_streams(container)):
                message = "the file has sound but no picture" if container.streams.audio else NOT_MEDIA
                raise MediaError(message, "unsupported_format")
            index = PacketIndex(container, file_size, max_seconds)
            main, *others = sorted(streams, key=lambda stream: _rank_stream(stream, index), reverse=True)
            _check_decoder(main)
            self._stream_index, self._packets = main.index, index.videos[main.index]
            self.duration = max(index.duration, index.declared_duration) or DEFAULT_FRAME_SECONDS
            if missing := index.find_missing_data(container, main):
                self._add_decode_error(missing)
            self.tags = main.metadata | container.metadata
            self._has_missing_data = bool(missing)
            stream_count = 1 + sum(_is_visible(other, index) for other in others)
            if container.format.name == "mpegts":
                stream_count = max(stream_count, count_video_pids(stream))
            if stream_count > 1:
                self._add_decode_error(f"only one of its {stream_count} video streams was scanned")
            decoder = main.codec_context
            pixel_count = decoder.width * decoder.height * max(1, self.count_frames())
            self.info = MediaInfo(
                decoder.width,
                decoder.height,
                decoder.codec.canonical_name,
                bits_per_pixel=8 * self._packets.byte_count / pixel_count if decoder.codec.lossy else None,
                keyframe_bytes=self._packets.max_packet_size if decoder.codec.lossy else None,
            )
        self._max_interval = float(self._packets.compute_intervals().max(initial=0))

    def count_frames(self) -> int:
        return len(self._packets.times)

    def iter_samples(self, interval: float, min_count: int) -> Iterator[VideoFrame]:
        quantizers = []
        for frame in self._select_samples(
            min(interval, self.duration / min_count), self.duration > interval * min_count
        ):
            if (quantizer := frame.compute_h264_quantizer()) is not None:
                quantizers.append(quantizer)
            yield frame
        if quantizers:
            self.info = replace(self.info, h264_quantizer=median(quantizers))

    def _select_samples(self, step: float, skip_nonreference: bool) -> Iterator[VideoFrame]:
        """At a variable frame rate, a frame that is not due is still sampled if it stays on screen for a step."""
        due, pending = 0.0, None
        min_hold = max(step, MAX_SKIPPABLE_FRAME_SECONDS)
        may_hold = self._max_interval >= min_hold
        for frame in self.iter_frames(skip_nonreference=skip_nonreference):
            if may_hold and pending and frame.time - pending.time >= min_hold:
                yield pending
            if frame.time >= due:
                due, pending = max(due + step, frame.time + step / 2), None
                yield frame
            else:
                pending = frame
        if pending and self.duration - pending.time >= min_hold:
            yield pending

    def iter_frames(self, *, start: float = 0.0, skip_nonreference: bool = False) -> Iterator[VideoFrame]:
        """Frames after damage are dropped until the next key frame, since their artifacts resemble a forgery's."""
        has_frames, previous_time = False, min(self._packets.times, default=0.0)
        max_gap = self._max_interval + MAX_UNDECODED_SECONDS
        for frame in self._decode(start, skip_nonreference):
            if frame.time - previous_time > max_gap and (has_frames or not start):
                self._report_damage()
            if not has_frames:
                self.info = replace(self.info, width=frame.size[0], height=frame.size[1])
            has_frames, previous_time = True, frame.time
            yield frame
        if not has_frames:
            raise MediaError(f"{_DAMAGED}: none of its frames can be decoded", "corrupt")
        if max(self._packets.times, default=0.0) - previous_time > max_gap:
            self._report_damage()

    def _decode(self, start: float, skip_nonreference: bool) -> Iterator[VideoFrame]:
        with self._open() as container:
            stream = next(stream for stream in container.streams.video if stream.index == self._stream_index)
            decoder, clock = stream.codec_context, StreamClock(container)
            aspect_ratio = float(stream.sample_aspect_ratio or 1)
            aspect_ratio = min(MAX_PIXEL_ASPECT_RATIO, max(1 / MAX_PIXEL_ASPECT_RATIO, aspect_ratio))
            decoder.thread_type = "AUTO"
            decoder.options = {**DECODER_OPTIONS, **(_QUANTIZER_OPTIONS if decoder.name == "h264" else {})}
            is_dense = self.count_frames() >= MIN_SKIPPABLE_FRAME_RATE * self._packets.end
            if skip_nonreference and is_dense and self._max_interval <= MAX_SKIPPABLE_FRAME_SECONDS:
                decoder.skip_frame = "NONREF"
            if start and self._packets.is_continuous:
                with suppress(av.FFmpegError):  # a file without an index is read from its beginning
                    container.seek(int((start + get_start_time(container)) * av.time_base))
            time, time_base, has_key_frame, is_recovering = 0.0, float(stream.time_base), False, False
            for packet in chain(iter_packets(container, stream), [None]):
                if packet is not None:
                    has_key_frame |= packet.is_keyframe
                    packet.pts = round(clock.advance(packet)[0] / time_base)
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError:
                    frames, is_recovering = [], True
                    if has_key_frame:  # a broadcast recording starts with packets that no player can decode
                        self._report_damage()
                for frame in frames:
                    if frame.is_corrupt:
                        self._report_damage()
                    is_recovering = frame.is_corrupt or (is_recovering and not frame.key_frame)
                    if not is_recovering:
                        time = time + DEFAULT_FRAME_SECONDS if frame.pts is None else max(time, frame.pts * time_base)
                        yield VideoFrame(time, frame, aspect_ratio)

    def _report_damage(self) -> None:
        if not self._has_missing_data:  # that error already covers the frames around the gap
            self._add_decode_error("some of its frames are damaged")

    @contextmanager
    def _open(self) -> Iterator[InputContainer]:
        with convert_errors(_DAMAGED):
            if (container := open_container(self._source)) is None:
                raise UnknownContainerError(f"{_DAMAGED}, or its container is not supported", "corrupt")
            with container:
                yield container


def _rank_stream(stream: av.VideoStream, index: PacketIndex) -> tuple[bool, bool, int]:
    """A player prefers a moving stream to a cover, then the default stream, then the first."""
    return len(index.videos[stream.index].times) > 1, bool(stream.disposition & Disposition.default), -stream.index


def _is_visible(stream: av.VideoStream, index: PacketIndex) -> bool:
    """True for a moving stream, and for a still that is displayed for longer than a cover."""
    times, end = index.videos[stream.index].times, index.videos[stream.index].end
    return len(times) > 1 or (len(times) == 1 and end - times[0] > MAX_COVER_SECONDS)


def _check_decoder(stream: av.VideoStream) -> None:
    if (decoder := stream.codec_context) is None:
        raise MediaError("the video's codec is unknown: convert it to H.264", "unsupported_format")
    if not 0 < decoder.width * decoder.height <= MAX_FRAME_PIXELS:  # FFmpeg reports no size for frames that it refused
        raise MediaError(
            f"the video's frames are past the limit of {MAX_FRAME_PIXELS // 10**6} megapixels, or damaged", "too_large"
        )
