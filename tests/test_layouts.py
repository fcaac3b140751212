"""Layouts of labelled data sets. Readers decode no media, so the files are placeholders."""

import json
import shutil

import pytest
from helpers import ADMIRAL, ASTRONAUT
from hypothesis import given
from hypothesis import strategies as st

from facewitness.datasets.loaders import load_labelled_samples
from facewitness.errors import DatasetError

FFPP = {
    **dict.fromkeys(
        f"original_sequences/youtube/{c}/videos/{n}.mp4" for c in ("c23", "c40") for n in ("001", "002", "003")
    ),
    **dict.fromkeys(
        f"manipulated_sequences/{m}/c23/videos/{n}.mp4"
        for m in ("Deepfakes", "FaceSwap")
        for n in ("001_002", "003_004")
    ),
    "manipulated_sequences/Deepfakes/masks/videos/001_002.mp4": None,
    "original_sequences/actors/c23/videos/01__hug.mp4": None,
    "manipulated_sequences/DeepFakeDetection/c23/videos/01_02__hug__X.mp4": None,
    "splits/test.json": [["001", "002"]],
    "splits/train.json": [["003", "004"]],
}
CELEB_DF = {
    **dict.fromkeys(["Celeb-real/id0_0000.mp4", "Celeb-real/id1_0000.mp4", "YouTube-real/00001.mp4"]),
    **dict.fromkeys(["Celeb-synthesis/id0_id1_0000.mp4", "Celeb-synthesis/id1_id0_0000.mp4"]),
    "List_of_testing_videos.txt": "1 YouTube-real/00001.mp4\r\n0 Celeb-synthesis/id0_id1_0000.mp4\r\n",
}
DFDC = {"part_0/metadata.json": {"a.mp4": {"label": "FAKE", "original": "b.mp4"}, "b.mp4": {"label": "REAL"}}}
DFDC_TEST = {"test/metadata.json": {"a.mp4": {"is_fake": 1}}, "test/labels.csv": "", "test/frames/a/000.png": None}
DEEPER = {
    **dict.fromkeys(f"source_videos/{n}/light_down/angry/camera_up/{n}_light_down.mp4" for n in ("M004", "W006")),
    **dict.fromkeys(["manipulated_videos/end_to_end/000_M004.mp4", "manipulated_videos/end_to_end/001_W006.mp4"]),
    "lists/splits/test.txt": "000_M004.mp4\n",
}
BENCH = {
    "rgb/FF/original_sequences/youtube/c23/frames/001/000.png": None,
    "rgb/FF/original_sequences/youtube/c23/landmarks/001/000.npy": None,
    "rgb/FF/manipulated_sequences/Deepfakes/c23/frames/001_002/000.png": None,
    "rgb/FF/manipulated_sequences/Deepfakes/c23/masks/001_002/000.png": None,
    "dataset_json/FF.json": {
        "FF": {
            label: {
                "train": {"c23": {}},
                "test": {"c23": {name: {"frames": [f"FF\\{directory}\\c23\\frames\\{name}\\000.png"]}}},
            }
            for label, directory, name in (
                ("FF-real", "original_sequences\\youtube", "001"),
                ("FF-DF", "manipulated_sequences\\Deepfakes", "001_002"),
            )
        }
    },
}


def create_file_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


@pytest.mark.parametrize(
    ("files", "name", "expected"),
    [
        (FFPP, "set", "Deepfakes 001_002 001, FaceSwap 001_002 001, real 001 001, real 002 002"),
        (FFPP, "set@train", "Deepfakes 003_004 003, FaceSwap 003_004 003, real 003 003"),
        (FFPP, "set@c40@all", "real 001 001, real 002 002, real 003 003"),
        (FFPP, "set@dfd", "DeepFakeDetection 01_02__hug__X 01, real 01__hug 01"),
        (CELEB_DF, "set", "fake id0_id1_0000 id0, real 00001 00001"),
        (CELEB_DF, "set@train", "fake id1_id0_0000 id1, real id0_0000 id0, real id1_0000 id1"),
        (DFDC, "set", "fake a b, real b b"),
        (DFDC_TEST, "set", "fake a a"),
        (DEEPER, "set", "end_to_end 000_M004 M004, real M004_light_down M004"),
        (BENCH, "set/rgb/FF", "Deepfakes 001_002 001, real 001 001"),
        (BENCH, "set/dataset_json/FF.json", "FF-DF 001_002 001, real 001 001"),
        (dict.fromkeys(["Real/a.jpg", "fake/b.jpg", "metadata.json"]), "set", "fake b b, real a a"),
        (dict.fromkeys(["train/real/a.jpg", "test/real/b.jpg"]), "set", "real b b"),
        ({"labels.csv": "filename,label\na.mp4,1\n"}, "set", "fake a a"),
        (dict.fromkeys(["genuine/a.jpg", "fake/b.jpg"]), "set", "fake b b, real a a"),
        (dict.fromkeys(["0_real/a.jpg", "1_fake/b.jpg", "notes/c.txt", ".trash/d.jpg"]), "set", "fake b b, real a a"),
        (dict.fromkeys(["Authentic photos/a.jpg", "AI-generated/b.jpg"]), "set", "fake b b, real a a"),
        (dict.fromkeys(["training_real/a.jpg", "Forgeries/b.jpg"]), "set", "fake b b, real a a"),
        (
            dict.fromkeys(["originals/a.jpg", "Face2Face/b.jpg", "roop/c.jpg"]),
            "set",
            "Face2Face b b, real a a, roop c c",
        ),
        (dict.fromkeys(["real/a.jpg", "fake/b.jpg", "fake_roop/c.jpg"]), "set", "fake b b, fake_roop c c, real a a"),
        (dict.fromkeys(["Train/Real/a.jpg", "Validation/Fake/b.jpg"]), "set@val", "fake b b"),
        ({"labels.csv": "path,label\noriginal/a.jpg,1\n", "original/a.jpg": None}, "set", "fake a a"),
        ({"a.csv": "Audit 2024\n\nFile name;Label\na.jpg;Authentic\n"}, "set/a.csv", "real a a"),
    ],
)
def test_load_labelled_samples_reads_layout(tmp_path, files, name, expected):
    create_file_tree(tmp_path / "set", files)
    samples = load_labelled_samples(tmp_path / name)
    assert ", ".join(sorted(f"{sample.method} {sample.file.stem} {sample.person}" for sample in samples)) == expected


@pytest.mark.parametrize(
    ("files", "name", "cause"),
    [
        ({"photos/a.jpg": None}, "set", "expected photos or videos in real/"),
        ({}, "nothing", "nothing at that path"),
        (FFPP, "set@val", "no val split"),
        (FFPP, "set@tset", "not a split or compression"),
        (DFDC_TEST, "set@train", "no train split"),
        ({"metadata.json": [1]}, "set", "as published"),
        ({"a.csv": "a.jpg,1\n"}, "set/a.csv", "expected a header"),
        ({"a.csv": "path,real\na.jpg,1\n"}, "set/a.csv", "expected a header"),
        ({"a.csv": "path,label\na.jpg,1\n\nb.jpg,maybe\n"}, "set/a.csv", "line 4"),
        ({"a.csv": "path,label\na.jpg,1\na.jpg,0\n"}, "set/a.csv", "both real and fake"),
        (dict.fromkeys(["real/a.jpg", "fake/b.jpg", "holiday/c.jpg"]), "set", "holiday: .* ambiguous"),
        (dict.fromkeys(["real/a.jpg", "unsorted/c.jpg"]), "set", "unsorted: .* ambiguous"),
        (dict.fromkeys(["real/a.jpg", "not_fake/c.jpg"]), "set", "not_fake: .* ambiguous"),
        (dict.fromkeys(["real/a.jpg", "real-esrgan/c.jpg"]), "set", "real-esrgan: .* ambiguous"),
        (dict.fromkeys(["real/a.jpg", "1/c.jpg"]), "set", "1: .* ambiguous"),
        (dict.fromkeys(["fake/a.jpg", "camera/c.jpg"]), "set", "camera: .* ambiguous"),
        (dict.fromkeys(["real/a.jpg", "roop/genuine/c.jpg"]), "set", "genuine: .* ambiguous"),
    ],
)
def test_load_labelled_samples_error_names_cause(tmp_path, files, name, cause):
    create_file_tree(tmp_path / "set", files)
    with pytest.raises(DatasetError, match=cause):
        load_labelled_samples(tmp_path / name)


@pytest.mark.parametrize("files", [DFDC_TEST, {name: content for name, content in FFPP.items() if "train" not in name}])
def test_train_split_never_falls_back_to_test_split(tmp_path, files):
    with pytest.raises(DatasetError):
        load_labelled_samples(create_file_tree(tmp_path, files), "train")


@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(
        [
            ("real", "fake"),
            ("0", "1"),
            ("FALSE", "TRUE"),
            ("0.0", "1.0"),
            ("0E+00", "1.000e+00"),
            (" Genuine ", "Forged"),
        ]
    ),
)
def test_label_csv_accepts_spreadsheet_dialects(tmp_path_factory, encoding, delimiter, newline, labels):
    table = tmp_path_factory.getbasetemp() / "labels.csv"
    rows = [["Path", " Label", ""], ["in\\café.jpg", labels[0], ""], ['"a, b;c.jpg"', labels[1], ""], ["", "", ""]]
    table.write_bytes("".join(delimiter.join(row) + newline for row in rows).encode(encoding))
    expected = [(table.parent / "in/café.jpg", False), (table.parent / "a, b;c.jpg", True)]
    assert [(sample.file, sample.forged) for sample in load_labelled_samples(table)] == expected


def test_directory_of_frames_is_video(tmp_path):
    frames = (
        create_file_tree(tmp_path, {"Celeb-synthesis/frames/id0_id1_0000/0.txt": None})
        / "Celeb-synthesis/frames/id0_id1_0000"
    )
    for index, image in enumerate([ASTRONAUT, ASTRONAUT, ADMIRAL]):
        shutil.copy(image, frames / f"{index:03}.jpg")
    (sample,) = load_labelled_samples(tmp_path)
    first, last = sample.iter_frames(2)
    assert sample.is_video and first.shape != last.shape
