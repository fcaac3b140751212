"""Choosing the files of a directory tree by content."""

import os
import wave

from helpers import write_video
from media_helpers import PORTRAIT, encode_image

from facewitness.media import media_in, search_directory


def test_search_classifies_files_by_content(tmp_path):
    jpeg, mp4 = encode_image(PORTRAIT, "JPEG"), write_video(tmp_path / "a.3gp", [PORTRAIT] * 3).read_bytes()
    write_video(tmp_path / "a.ts", [PORTRAIT] * 3)
    media = {"a.jpg_large": jpeg, "image": jpeg, "video": mp4, "download.part": mp4[:200], "empty.JPG": b""}
    other = {"code.ts": b"export {}", "cars.txt": b"BMW " * 200, "._empty.JPG": b"\0\5\x16\7", "a.m3u8": b"#EXTM3U"}
    for name, content in (media | other | {"empty": b""}).items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    with wave.open(str(tmp_path / "sound.wav"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    search = search_directory(tmp_path)
    assert [path.name for path in search.media] == sorted([*media, "a.3gp", "a.ts"])
    assert [path.name for path in search.skipped] == sorted([*other, "empty", "pipe", "sound.wav"])


def test_search_recurses_and_skips_report_directories(tmp_path):
    for name in ("b.JPG", "deep.jpg/a.heic", "report.facewitness/heat.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert media_in(tmp_path) == [tmp_path / "b.JPG", tmp_path / "deep.jpg/a.heic"]


def test_search_follows_symlinks_and_visits_each_directory_once(tmp_path):
    for name in ("root/real/a.jpg", "outside/b.jpg", "sibling/c.jpg"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    root = tmp_path / "root"
    links = {"alias": "real", "linked": "../outside", "real/loop": "..", "up": "..", "linked/back": "../root"}
    for name, target in (links | {"self": "self", "broken.jpg": "missing"}).items():
        (root / name).symlink_to(target)
    search = search_directory(root)
    assert search.media == [root / "broken.jpg", root / "linked/b.jpg", root / "real/a.jpg"]
    assert search.skipped == [root / "self"]
