"""Shared test images and subprocess helpers. The faces are the packaged public-domain examples."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from facewitness.media import read_image

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "facewitness" / "assets" / "examples"
ASTRONAUT, ADMIRAL = EXAMPLES / "genuine-astronaut.jpg", EXAMPLES / "genuine-admiral.jpg"
ALTERED = EXAMPLES / "altered-astronaut.jpg"
INT8_TOLERANCE = 0.05  # maximum change of one probability in int8; the mean is under 0.02
ASTRONAUT_BOX = (180, 60, 90, 115)


def scale_image(pixels, factor):
    image = Image.fromarray(pixels)
    return np.asarray(image.resize((round(image.width * factor), round(image.height * factor)), Image.LANCZOS))


def stack_horizontally(*paths):
    return np.hstack([read_image(path)[:512, :512] for path in paths])


def compute_iou(first, second):
    """Intersection over union of two x, y, width, height boxes."""
    first, second = np.array(first, float), np.array(second, float)
    sides = np.minimum(first[:2] + first[2:], second[:2] + second[2:]) - np.maximum(first[:2], second[:2])
    intersection = sides.clip(0).prod()
    return intersection / (first[2:].prod() + second[2:].prod() - intersection)


def write_video(path, frames, codec="libx264", *, rate=5, times=None, rotation=0, pixels="yuv420p", **container):
    """`times` are in milliseconds, for a variable frame rate."""
    quality = {"libx264": {"crf": "12", "preset": "veryfast"}, "libx265": {"x265-params": "crf=10:log-level=none"}}
    with av.open(path, "w", options=container) as output:
        height, width = frames[0].shape[:2]
        stream = output.add_stream(codec, rate, quality.get(codec), width=width, height=height, pix_fmt=pixels)
        if codec not in quality:
            stream.codec_context.bit_rate = 8_000_000
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
            frame.pts = times[index] if times else index
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return path


def build_data_arguments(data, output_directory):
    return ["--data", str(data), "--cache", str(data / "cache"), "--out", str(output_directory)]


@contextmanager
def run_server(*arguments, command=(sys.executable, ROOT / "demo" / "app.py"), temporary=None, cwd=None):
    """Run the web app as users do, and yield its address."""
    environment = os.environ | ({"TMPDIR": str(temporary)} if temporary else {})
    with subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, text=True, env=environment, cwd=cwd) as app:
        try:
            line = app.stdout.readline()
            assert "ready at" in line
            yield re.search(r"http://\S+", line)[0]
        finally:
            app.terminate()


def wait_until(condition, timeout=60):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout} seconds"
        time.sleep(0.02)
    return value
