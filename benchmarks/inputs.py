"""Images and videos for the speed benchmarks, generated from the public-domain examples."""

from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from facewitness.assets import EXAMPLES

PORTRAIT_COUNT = 200
PORTRAIT, LARGE_PORTRAIT, CROWD = "512 px portrait", "12-megapixel portrait", "crowd of 30"
MINUTE, DIRECTORY = "one minute of 1080p", f"directory of {PORTRAIT_COUNT} portraits"
FRAME_RATE, LOOP_SECONDS = 30, 4


def make_inputs(directory: Path) -> dict[str, Path]:
    portrait = Image.open(EXAMPLES[0].path)
    head = np.asarray(portrait.crop((130, 20, 330, 220)))
    images = {
        PORTRAIT: portrait,
        LARGE_PORTRAIT: portrait.crop((0, 0, 512, 384)).resize((4000, 3000), Image.Resampling.LANCZOS),
        CROWD: Image.fromarray(np.tile(head, (5, 6, 1))),
    }
    for name, image in images.items():
        image.save(directory / f"{name}.jpg", quality=92)
    write_loop(directory / "loop.mp4")
    return {name: directory / f"{name}.jpg" for name in images} | {MINUTE: repeat_video(directory / "loop.mp4", 60)}


def make_portraits(directory: Path) -> Path:
    """Write distinct 512 px portraits: the examples, randomly rotated, cropped and mirrored."""
    directory.mkdir()
    images, rng = [Image.open(example.path).crop((0, 0, 512, 512)) for example in EXAMPLES], np.random.default_rng(0)
    for index in range(PORTRAIT_COUNT):
        left, size = rng.uniform(0, 60), rng.uniform(330, 450)
        rotated = images[index % len(images)].rotate(rng.normal(0, 5), Image.Resampling.BICUBIC)
        resized = rotated.resize((512, 512), Image.Resampling.LANCZOS, (left, 0, left + size, size))
        (ImageOps.mirror(resized) if rng.random() < 0.5 else resized).save(directory / f"{index}.jpg", quality=92)
    return directory


def repeat_video(loop: Path, seconds: int) -> Path:
    """Remux `loop` repeatedly: fast to write, and as costly to decode as any other video."""
    path = loop.with_stem(f"{seconds} seconds")
    with av.open(path, "w") as output:
        for start in range(0, seconds, LOOP_SECONDS):
            with av.open(loop) as source:
                stream = output.streams[0] if start else output.add_stream_from_template(source.streams.video[0])
                for packet in source.demux():
                    if packet.pts is not None and packet.dts is not None:
                        shift = int(start / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        output.mux(packet)
    return path


def write_loop(path: Path) -> None:
    """Write a clip with camera motion and sensor noise at 8 Mbit/s, a typical phone or broadcast bit rate."""
    scene, rng = (
        np.asarray(Image.open(EXAMPLES[0].path).resize((2100, 2100), Image.Resampling.LANCZOS)).clip(0, 245),
        np.random.default_rng(0),
    )
    grain = rng.integers(10, size=(1180, 1920, 1), dtype=np.uint8)
    with av.open(path, "w") as output:
        stream = output.add_stream(
            "libx264", FRAME_RATE, {"preset": "veryfast"}, width=1920, height=1080, bit_rate=8_000_000
        )
        for angle in np.linspace(0, 2 * np.pi, FRAME_RATE * LOOP_SECONDS, endpoint=False):
            x, y, shift = round(90 + 80 * np.sin(angle)), round(50 + 40 * np.cos(angle)), rng.integers(100)
            frame = scene[y : y + 1080, x : x + 1920] + grain[shift : shift + 1080]
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        output.mux(stream.encode())
