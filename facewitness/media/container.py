"""Open a video container with FFmpeg, and index its packets without decoding them."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from facewitness.errors import MediaError
from facewitness.media.files import HEADER_BYTES, TRANSPORT_STREAM_SIGNATURE, read_bytes

MAX_FRAME_PIXELS = 40_000_000
DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS)}
DEFAULT_FRAME_SECONDS = 0.04
MAX_TIMESTAMP_JUMP_SECONDS = 10.0  # in a container that allows discontinuities; FFmpeg's own threshold
# Only formats that hold their own data: a playlist or a concat list would open other files, or URLs.
_VIDEO_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,live_flv,asf,ogg,mxf,dv,rm,nut,wtv,ivf,yuv4mpegpipe"
_ELEMENTARY_STREAM_FORMATS = "h264,hevc,mpegvideo,m4v"
_AUDIO_FORMATS = "mp3,wav,flac,aac"  # so that the error can say that there is no picture
_CONTAINER_OPTIONS = {
    "format_whitelist": f"{_VIDEO_FORMATS},{_ELEMENTARY_STREAM_FORMATS},{_AUDIO_FORMATS}",
    "protocol_whitelist": "none",
}
_TRANSPORT_STREAM_OPTIONS = {"resync_size": str(2**31 - 1)}  # by default, demuxing ends after 64 KB of damage
_FORMATS_THAT_STORE_END_TIME = ("matroska,webm", "asf", "nut", "flv")
# Upper bounds of the container's own bytes for each packet.
_PACKET_OVERHEAD_BYTES = {"matroska,webm": 64, "flv": 64, "mpegts": 768}
_DEFAULT_PACKET_OVERHEAD_BYTES = 4096
_MAX_HEADER_BYTES = 8192
_REORDER_WINDOW = 5


class _UnnamedStream:
    """Hides the file name from FFmpeg, whose probe would otherwise prefer the format that the suffix suggests."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.read, self.seek, self.tell = stream.read, stream.seek, stream.tell


def open_container(stream: IO[bytes]) -> InputContainer | None:
    """Return None if FFmpeg does not recognize an allowed format with an intact header."""
    with suppress(av.FFmpegError, OSError, ValueError):
        is_transport_stream = TRANSPORT_STREAM_SIGNATURE.match(read_bytes(stream, HEADER_BYTES))
        options = _CONTAINER_OPTIONS | (_TRANSPORT_STREAM_OPTIONS if is_transport_stream else {})
        stream.seek(0)
        return av.open(_UnnamedStream(stream), "r", options=DECODER_OPTIONS, container_options=options)
    return None


def probe_video(stream: IO[bytes]) -> bool | None:
    """Return whether the container has a video stream, or None if it cannot be opened."""
    if (container := open_container(stream)) is None:
        return None
    with container:
        return bool(list_video_streams(container))


def list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Exclude cover art and chapter thumbnails."""
    excluded = Disposition.attached_pic | Disposition.timed_thumbnails
    return [stream for stream in container.streams.video if not stream.disposition & excluded]


def iter_packets(container: InputContainer, *streams: av.VideoStream) -> Iterator[av.Packet[Any]]:
    """Yield the non-empty packets until the file ends or demuxing fails. `PacketIndex` detects such a failure."""
    with suppress(av.FFmpegError, OSError, IndexError):
        yield from (packet for packet in container.demux(*streams) if packet.size)


def get_start_time(container: InputContainer) -> float:
    return (container.start_time or 0) / av.time_base


def get_declared_duration(container: InputContainer) -> float:
    """Return the duration that the header states, or 0 if FFmpeg could only estimate it."""
    if container.duration_estimation_method != "stream" or _allows_discontinuities(container):
        return 0.0
    duration, start = (container.duration or 0) / av.time_base, get_start_time(container)
    if container.format.name == "avi":  # FFmpeg shortens a truncated file's duration, but not its frame count
        return max([duration, *(float(video.frames * video.time_base) for video in container.streams.video)])
    stores_end_time = container.format.name in _FORMATS_THAT_STORE_END_TIME or _is_fragmented(container)
    return duration - start if stores_end_time and 0 < start < duration else duration


class StreamClock:
    """Maps one stream's timestamps to seconds from the start, continuing across resets as a player does."""

    def __init__(self, container: InputContainer) -> None:
        self.offset = -get_start_time(container)
        self._max_jump = MAX_TIMESTAMP_JUMP_SECONDS if _allows_discontinuities(container) else float("inf")
        self._previous_dts: float | None = None
        self._end = 0.0

    def advance(self, packet: av.Packet[Any]) -> tuple[float, float]:
        """Return the start and end of the packet's presentation. Pass every packet, in decoding order."""
        time_base = float(packet.time_base or 0)
        timestamp = packet.dts if packet.pts is None else packet.pts
        duration = max(0, packet.duration or 0) * time_base
        if timestamp is None:
            start, duration = self._end, duration or DEFAULT_FRAME_SECONDS
        else:
            if packet.dts is not None:
                dts = packet.dts * time_base
                if self._previous_dts is not None and not -0.1 <= dts - self._previous_dts <= self._max_jump:
                    self.offset = self._end - timestamp * time_base
                self._previous_dts = dts
            start = timestamp * time_base + self.offset
        self._end = max(self._end, start + duration)
        return start, start + duration


@dataclass
class StreamIndex:
    """The packets of one video stream, in decoding order."""

    times: "array[float]" = field(default_factory=lambda: array("d"))
    positions: "array[int]" = field(default_factory=lambda: array("q"))
    byte_count: int = 0
    max_packet_size: int = 0
    end: float = 0.0
    is_continuous: bool = True
    """False if timestamps are missing or were reset, so that they cannot be used to seek."""

    def compute_intervals(self) -> np.ndarray:
        """Seconds between consecutive frames, in display order."""
        return np.diff(np.sort(self.times))


class PacketIndex:
    """One pass over the container. Raises `MediaError` as soon as the duration passes `max_seconds`."""

    def __init__(self, container: InputContainer, file_size: int, max_seconds: float) -> None:
        self.declared_duration, self.duration = get_declared_duration(container), 0.0
        _check_duration(self.declared_duration, max_seconds)
        self.videos = {stream.index: StreamIndex() for stream in list_video_streams(container)}
        self._file_size, self._positions, self._sizes = file_size, array("q"), array("q")
        clocks: dict[int, StreamClock] = defaultdict(lambda: StreamClock(container))
        positions: dict[int, int] = defaultdict(int)
        # A time code is one data packet that lasts the whole declared duration, and would hide a truncation.
        timed_streams = {stream.index for stream in container.streams if stream.type in ("video", "audio", "subtitle")}
        initial_offset = -get_start_time(container)
        for packet in iter_packets(container):
            index = packet.stream_index
            positions[index] = position = packet.pos or positions[index]
            self._positions.append(position)
            self._sizes.append(packet.size + sum(side_data.data_size for side_data in packet.iter_sidedata()))
            start, end = clocks[index].advance(packet)
            if index not in timed_streams or packet.is_discard:
                continue
            self.duration = _check_duration(max(self.duration, end), max_seconds)
            if (video := self.videos.get(index)) is not None:
                video.times.append(start)
                video.positions.append(position)
                video.byte_count += packet.size
                video.max_packet_size = max(video.max_packet_size, packet.size)
                video.end = max(video.end, end)
                video.is_continuous &= packet.pts is not None and clocks[index].offset == initial_offset

    def find_missing_data(self, container: InputContainer, stream: av.VideoStream) -> str | None:
        """Describe the part of `stream` that the demuxer could not deliver, if there is one."""
        declared, entries = self.declared_duration, stream.index_entries
        if self.duration < declared - min(1.0, max(0.1, declared / 10)):
            return f"it breaks off after {self.duration:.1f} of its {declared:.1f} seconds"
        if len(entries) and entries[len(entries) - 1].pos + entries[len(entries) - 1].size > self._file_size:
            return f"it breaks off after {self.videos[stream.index].end:.1f} seconds"
        if container.format.name.startswith("mov") and not _is_fragmented(container):
            return None  # the sample table locates every packet, and the decoder reports those that are damaged
        return self._find_skipped_bytes(container, self.videos[stream.index])

    def _find_skipped_bytes(self, container: InputContainer, video: StreamIndex) -> str | None:
        """Demuxers skip damage silently. It leaves both a gap in time and bytes that belong to no packet.

        A variable frame rate leaves only the former, and padding only the latter.
        """
        order = np.argsort(self._positions, kind="stable")
        overhead = _PACKET_OVERHEAD_BYTES.get(container.format.name, _DEFAULT_PACKET_OVERHEAD_BYTES)
        explained = np.cumulative_sum(np.asarray(self._sizes)[order] * 1.06 + overhead, include_initial=True)
        edges = np.array([0, *video.positions, self._file_size])
        skipped = np.diff(edges - explained[np.searchsorted(np.asarray(self._positions)[order], edges)])

        attachments = sum(len(stream.data) for stream in container.streams.attachments)
        max_metadata_bytes = max(_MAX_HEADER_BYTES + attachments, self._file_size / 10)
        if skipped[0] > max_metadata_bytes and get_start_time(container) > 0.5:
            return "its beginning is damaged"
        if skipped[-1] > max_metadata_bytes and (not self.declared_duration or _is_fragmented(container)):
            return f"it breaks off after {video.end:.1f} seconds"

        times = np.asarray(video.times)
        if not len(intervals := video.compute_intervals()):
            return None
        gaps = np.concatenate([[0], intervals])[np.argsort(np.argsort(times, kind="stable"))]
        max_interval = 1.5 * np.quantile(intervals, 0.25)
        for index in np.flatnonzero(skipped[1:-1] > overhead) + 1:
            nearby = index + int(gaps[index : index + _REORDER_WINDOW].argmax())
            if gaps[nearby] > max_interval:
                return f"it is damaged between {times[nearby] - gaps[nearby]:.1f} and {times[nearby]:.1f} seconds"
        return None


def _allows_discontinuities(container: InputContainer) -> bool:
    return container.format.name in ("mpegts", "mpeg", "live_flv", "wtv")


def _is_fragmented(container: InputContainer) -> bool:
    return container.format.name.startswith("mov") and any(
        stream.frames < len(stream.index_entries) for stream in container.streams.video
    )


def _check_duration(seconds: float, max_seconds: float) -> float:
    if seconds > max_seconds:
        raise MediaError(f"the video is longer than the limit of {max_seconds / 60:g} minutes", "too_long")
    return seconds
