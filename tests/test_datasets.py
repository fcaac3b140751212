"""Naming rules, identity data sets and the face cache."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ADMIRAL, ASTRONAUT, scale_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from facewitness.datasets.face_cache import FaceCache
from facewitness.datasets.loaders import load_identity_samples, load_labelled_samples
from facewitness.datasets.naming import assign_people
from facewitness.datasets.sample import Sample
from facewitness.datasets.training_videos import exclude_training_videos
from facewitness.errors import DatasetError
from facewitness.faces import TIGHT

LFW_NAMES = [f"First_Last{letter}" for letter in "abcdefghij"]


def create_samples(genuine, forged=""):
    classes = (("real", genuine), ("fake", forged))
    return assign_people(
        [Sample(Path(method, f"{name}.jpg"), method) for method, names in classes for name in names.split()]
    )


@pytest.mark.parametrize(
    ("genuine", "forged", "expected"),
    [
        ("183", "183_253 012_026", "183 183 012"),
        ("c00004 17", "c00004_c11531", "c00004 17 c00004"),
        ("id00021_00010", "id00021_00010_id01175_wavtolip", "id00021 id00021"),
        ("ppulbuhtsc_3", "aabyjxwqyo_ppulbuhtsc_0", "ppulbuhtsc ppulbuhtsc"),
        ("id0_0001_f20 00017_f20", "id0_id17_0007_f60", "id0 00017 id0"),
        ("12_f15 12_f45 8_f15", "12_f15", "12 12 8 12"),
        ("1 1_mirrored", "", "1 1"),
        ("a b", "a", "a b a"),
        ("alice/1 bob/1", "", "alice/1 bob/1"),
        (" ".join(f"{name}_0001 {name}_0002" for name in LFW_NAMES), "", " ".join(f"{n} {n}" for n in LFW_NAMES)),
    ],
)
def test_assign_people_groups_files_of_one_original(genuine, forged, expected):
    assert [sample.person for sample in create_samples(genuine, forged)] == expected.split()


@given(
    st.sampled_from(
        ["IMG_{:04}", "DSC_{:04}", "Screen_Shot_{:04}", "screenshot_{}", "2024_01_{}", "20240105_{:06}", "100_{:03}"]
    ),
    st.sets(st.integers(0, 999), min_size=4, max_size=30),
    st.booleans(),
)
def test_assign_people_applies_no_public_rule_to_camera_names(template, numbers, has_forgeries):
    names = [template.format(number) for number in numbers]
    split = 2 if has_forgeries else len(names)
    samples = create_samples(" ".join(names[:split]), " ".join(names[split:]))
    assert [(sample.person, sample.dataset) for sample in samples] == [(name, "") for name in names]


def test_media_key_is_shared_only_by_frames_of_one_video():
    samples = create_samples("12_f15 12_f45 8_f15", "12_f15")
    keys = [sample.media_key for sample in samples]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3]


def test_exclude_training_videos_applies_only_to_the_recorded_dataset():
    trained_on = {"faceforensics": {"183"}, "dfdc": {"ppulbuhtsc", "zzzzzzzzzz"}}
    cases = [
        (create_samples("183 012", "183_253 012_026"), ["012", "012_026"]),
        (create_samples("183 012", "184"), ["183", "012", "184"]),
        (create_samples("bbbbbbbbbb_1", "aabyjxwqyo_ppulbuhtsc_0 zzzzzzzzzz_bbbbbbbbbb_0"), ["bbbbbbbbbb_1"]),
    ]
    for samples, expected in cases:
        assert [sample.file.stem for sample in exclude_training_videos(samples, trained_on)] == expected


@pytest.mark.parametrize("load", [load_labelled_samples, load_identity_samples])
def test_loaders_reject_empty_directory(load, tmp_path):
    with pytest.raises(DatasetError, match="expected"):
        load(tmp_path)


def test_load_identity_samples_reads_zip_without_sidecars(face_detector, tmp_path):
    with zipfile.ZipFile(tmp_path / "people.zip", "w") as archive:
        archive.write(ASTRONAUT, "all/a/1.jpg")
        archive.write(ADMIRAL, "all/b/1.jpg")
        archive.writestr("__MACOSX/all/b/._1.jpg", "sidecar")
    samples = load_identity_samples(tmp_path / "people.zip")
    faces = FaceCache(tmp_path / "cache", face_detector).load_faces(samples, 1, "people")
    assert [face.sample.person for face in faces] == ["a", "b"]


def test_face_cache_skips_corrupt_zip_member(face_detector, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "people.zip", "w") as archive:
        archive.write(ASTRONAUT, "a/1.jpg")
        archive.write(ADMIRAL, "b/1.jpg")
    path.write_bytes(b"XXXX" + path.read_bytes()[4:])  # the first member's local header
    cache = FaceCache(tmp_path / "cache", face_detector)
    assert [face.sample.person for face in cache.load_faces(load_identity_samples(path), 1, "people")] == ["b"]
    assert [sample.person for sample in cache.unreadable] == ["a"]


@pytest.mark.parametrize("factor", [1, 6])
def test_cached_crop_matches_scanned_crop(detector, face_detector, astronaut, tmp_path, factor):
    (tmp_path / "real").mkdir()
    Image.fromarray(scale_image(astronaut[:260, 100:360], factor)).save(tmp_path / "real" / "a.bmp")
    (face,) = FaceCache(tmp_path / "cache", face_detector).load_faces(load_labelled_samples(tmp_path), 1, "set")
    details = detector.examine(tmp_path / "real" / "a.bmp")
    assert np.abs(face.align_face(detector.cdc.crop).astype(int) - details.evidence[0][0].crops["cdc"]).mean() < 1
    assert face.width == pytest.approx(details.result.faces[0].box[2], abs=1)


def test_face_cache_skips_unreadable_file_and_reloads_changed_file(face_detector, tmp_path, caplog):
    (tmp_path / "real").mkdir()
    path, cache = tmp_path / "real" / "a.jpg", FaceCache(tmp_path / "cache", face_detector)

    def load_faces():
        return cache.load_faces(load_labelled_samples(tmp_path), 1, "set")

    path.write_text("corrupt")
    assert load_faces() == []
    assert "a.jpg" in caplog.text
    shutil.copy(ASTRONAUT, path)
    previous_crop = load_faces()[0].align_face(TIGHT)
    shutil.copy(ADMIRAL, path)
    assert not np.array_equal(load_faces()[0].align_face(TIGHT), previous_crop)
