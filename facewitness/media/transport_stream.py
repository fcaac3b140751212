"""Count the video streams of an MPEG-TS file. PyAV drops those that begin after the part that it probed."""

from typing import IO

import numpy as np

PACKET_BYTES, TIMESTAMPED_PACKET_BYTES = 188, 192
SYNC_BYTE = 0x47
_PACKETS_PER_CHUNK = 1 << 15


def count_video_pids(stream: IO[bytes]) -> int:
    """Return the number of packet identifiers on which more than one video PES packet starts."""
    stream.seek(0)
    header = stream.read(2 * PACKET_BYTES + 1)
    stride = PACKET_BYTES if header[::PACKET_BYTES] == bytes([SYNC_BYTE] * 3) else TIMESTAMPED_PACKET_BYTES
    start_counts = np.zeros(1 << 13, np.int64)
    stream.seek(0)
    while chunk := stream.read(stride * _PACKETS_PER_CHUNK):
        packets = np.frombuffer(chunk, np.uint8, len(chunk) // stride * stride).reshape(-1, stride)[:, -PACKET_BYTES:]
        starts = packets[(packets[:, 0] == SYNC_BYTE) & (packets[:, 1] & 0x40 > 0)].astype(np.int32)
        payload_offsets = np.where(starts[:, 3] & 0x20, 5 + starts[:, 4], 4).clip(max=PACKET_BYTES - 4)
        start_codes = np.take_along_axis(starts, payload_offsets[:, None] + np.arange(4), 1)
        videos = starts[(start_codes & [0xFF, 0xFF, 0xFF, 0xF0] == [0, 0, 1, 0xE0]).all(1)]
        np.add.at(start_counts, (videos[:, 1] & 0x1F) << 8 | videos[:, 2], 1)
    return int(np.count_nonzero(start_counts > 1))
