"""Detect and remove the combing of interlaced video."""

import av
import cv2
import numpy as np
from av.filter import Graph

COLUMN_STEP = 4
BLOCK_SIDE = 32
MIN_AMPLITUDE = 6  # of 255
MIN_COMBED_FRACTION = 0.25
"""Of a block's pixels, for the block to count as combed."""
MIN_COMBED_BLOCKS = 3
MIN_COMBED_FRACTION_IF_FLAGGED = 0.04


def is_combed(frame: av.VideoFrame) -> bool:
    """Whether the two fields show different instants.

    The flag only lowers the threshold: re-encoding drops it, and broadcasters set it on progressive content.
    FFmpeg's `idet` is not used, because it needs every frame and misses combing that does not move.
    """
    if frame.height < BLOCK_SIDE or frame.width < BLOCK_SIDE:
        return False
    luma = frame.to_ndarray(width=frame.width // COLUMN_STEP, format="gray", interpolation="POINT", threads=1)
    steps = np.diff(luma.astype(np.int16), axis=0)
    steps[1::2] *= -1  # a comb's alternating steps now share one sign
    window = [steps[offset : len(steps) - 3 + offset] for offset in range(4)]
    is_zigzag = (np.minimum.reduce(window) >= MIN_AMPLITUDE) | (np.maximum.reduce(window) <= -MIN_AMPLITUDE)
    block_grid = frame.width // BLOCK_SIDE, frame.height // BLOCK_SIDE
    fractions = cv2.resize(is_zigzag.astype(np.float32), block_grid, interpolation=cv2.INTER_AREA)
    threshold = MIN_COMBED_FRACTION_IF_FLAGGED if frame.interlaced_frame else MIN_COMBED_FRACTION
    return int(np.count_nonzero(fractions >= threshold)) >= MIN_COMBED_BLOCKS


def deinterlace(frame: av.VideoFrame) -> av.VideoFrame:
    """Rebuild the frame from its top field. `w3fdif`, unlike `bwdif`, also works without neighbouring frames."""
    graph = Graph()
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base="1/1000",
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(source, graph.add("w3fdif", "mode=frame:parity=tff"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    graph.vpush(None)
    return graph.vpull()
