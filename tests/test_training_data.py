"""Training data: `train.prepare`, `train.pack`, `train.autoencoder`, and the pairs that are sampled from them."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import ASTRONAUT, build_data_arguments, scale_image
from PIL import Image
from training_helpers import write_recipe

from facewitness.datasets.face_cache import FaceCache
from facewitness.datasets.loaders import load_identity_samples, load_labelled_samples
from facewitness.datasets.sample import Sample
from facewitness.errors import DatasetError
from facewitness.faces import TIGHT
from facewitness.media import read_image
from train import autoencoder, cdc, pack, prepare
from train.cdc_recipe import CdcRecipe
from train.data_mix import Mix, Source
from train.duplicates import DuplicateFilter
from train.face_pack import get_pack_path, read_pack, write_pack
from train.face_store import FaceStore
from train.ict_recipe import IctRecipe
from train.image_ops import compute_face_width
from train.pair_batches import ALL_FORGERIES, DECODED, DECODED_MORPH, FaceClass, PairBatches
from train.training_videos import list_training_videos

LABELLED = Source(path="ffpp/train", layout="labelled", recorded=1)
PEOPLE = Source(path="portraits", layout="people", sharp=True)


@pytest.fixture
def store(data, face_detector):
    return FaceStore(data, FaceCache(data / "cache", face_detector), 8)


@pytest.fixture
def data_copy(data, tmp_path):
    """A data directory into which a test may write packs."""
    for name in ("ffpp", "portraits", "generated", "verification"):
        shutil.copytree(data / name, tmp_path / "data" / name)
    return tmp_path / "data"


def compute_crop_error(first, second):
    return np.abs(first.align_face(TIGHT).astype(int) - second.align_face(TIGHT)).mean()


def test_prepare_dfdc_pairs_forgeries_and_skips_excluded_videos(tmp_path):
    originals = {"fake1": "real1", "fake2": "real1", "fake3": "real1", "fake4": "real2", "fake5": "absent"}
    (tmp_path / "source/faces").mkdir(parents=True)
    for name in (*originals, "real1", "real2"):
        shutil.copyfile(ASTRONAUT, tmp_path / f"source/faces/{name}.jpg")
    rows = ["videoname,original", "real1.mp4,", *(f"{name}.mp4,{original}.mp4" for name, original in originals.items())]
    (tmp_path / "source/metadata.csv").write_text("\n".join(rows))
    (tmp_path / "excluded").mkdir()
    shutil.copyfile(ASTRONAUT, tmp_path / "excluded/fake4_0.jpg")
    prepare.main(["dfdc", str(tmp_path / "source"), str(tmp_path / "out"), "--exclude", str(tmp_path / "excluded")])
    actual = {
        (sample.file.stem, sample.method, sample.person) for sample in load_labelled_samples(tmp_path / "out", "train")
    }
    assert actual == {("real1", "real", "real1"), ("fake1", "dfdc", "real1"), ("fake2", "dfdc", "real1")}


def test_prepare_photos_groups_by_name_prefix_and_applies_limit(tmp_path):
    (tmp_path / "source").mkdir()
    for name in ("1_a", "1_b", "1_c", "2_a", "3"):
        shutil.copyfile(ASTRONAUT, tmp_path / f"source/{name}.jpg")
    prepare.main(["photos", str(tmp_path / "source"), str(tmp_path / "set"), "--limit", "3"])
    actual = [(sample.person, sample.file.stem) for sample in load_identity_samples(tmp_path / "set")]
    assert actual == [("set1", "1_a"), ("set1", "1_c"), ("set3", "3")]


def test_prepare_generated_matches_genuine_face_width_and_skips_corrupt_file(tmp_path, astronaut, face_detector):
    (tmp_path / "source").mkdir()
    Image.fromarray(scale_image(astronaut[20:220, 130:330], 4)).save(tmp_path / "source/a.png", compress_level=1)
    (tmp_path / "source/b.jpg").write_bytes(ASTRONAUT.read_bytes()[:100])
    prepare.main(["generated", str(tmp_path / "source"), str(tmp_path / "gan")])
    (path,) = (tmp_path / "gan").iterdir()
    assert path.name == "gan0.jpg"
    assert 150 < compute_face_width(face_detector.detect_faces(read_image(path))[0].landmarks) < 195


@pytest.mark.parametrize(
    ("kind", "source", "message"),
    [("dfdc", "", "metadata.csv is missing"), ("photos", "", "must be unique"), ("photos", "x", "not a directory")],
)
def test_prepare_rejects_unexpected_source(data, tmp_path, capsys, kind, source, message):
    with pytest.raises(SystemExit):
        prepare.main([kind, str(data / "ffpp" / source), str(tmp_path)])
    assert message in capsys.readouterr().err


def test_pack_round_trip_keeps_labels_and_crops(store, tmp_path):
    faces = store.load_source(LABELLED)
    write_pack(tmp_path / "faces.npz", [pack.encode_face(face) for face in faces])
    for face, packed in zip(faces, read_pack(tmp_path / "faces.npz"), strict=True):
        assert packed.sample == replace(face.sample, file=Path(face.sample.file.name))
        assert compute_crop_error(face, packed) < 2


def test_pack_keeps_bytes_of_small_jpeg(store, astronaut, tmp_path):
    Image.fromarray(astronaut[:240, 100:340]).save(tmp_path / "face.jpg", quality=30)
    (face,) = store.cache.load_faces([Sample(tmp_path / "face.jpg", "real")], 1, "faces")
    packed = pack.encode_face(face)
    assert packed.content == (tmp_path / "face.jpg").read_bytes()
    assert compute_crop_error(face, packed) < 0.1


def test_read_pack_rejects_truncated_file(store, tmp_path):
    write_pack(path := tmp_path / "faces.npz", [pack.encode_face(face) for face in store.load_source(PEOPLE)])
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(DatasetError, match="not a valid face pack"):
        read_pack(path)


def test_duplicate_filter_removes_whole_person_only_from_paired_source(store, astronaut, tmp_path):
    Image.fromarray(scale_image(astronaut, 0.8)).save(tmp_path / "copy.jpg", quality=50)
    duplicate_filter = DuplicateFilter(store.cache.load_faces([Sample(tmp_path / "copy.jpg", "real")], 1, "copy"))
    duplicate, unique = store.load_source(PEOPLE)
    same_person = replace(unique, sample=duplicate.sample)
    assert duplicate_filter.remove_duplicates([duplicate, same_person, unique], PEOPLE) == [same_person, unique]
    assert duplicate_filter.remove_duplicates([duplicate, same_person, unique], LABELLED) == [unique]


def test_packed_cdc_recipe_omits_duplicates_and_trains_without_source_files(data_copy, tmp_path):
    (data_copy / "watched/real").mkdir(parents=True)
    shutil.copy(ASTRONAUT, data_copy / "watched/real")
    replacements = {"sources = [": 'watch = ["watched"]\nsources = [', "steps = 6": "steps = 1"}
    recipe = write_recipe(tmp_path, "smoke-teachers", replacements)
    options = build_data_arguments(data_copy, tmp_path / "run")
    pack.main(["cdc", recipe, *options[:4], "--webp", "portraits"])
    packs = {name: read_pack(get_pack_path(data_copy, name)) for name in ("ffpp/train", "ffpp/val", "portraits")}
    people = {name: [face.sample.person for face in faces] for name, faces in packs.items()}
    assert people == {"ffpp/train": ["2"] * 3, "ffpp/val": ["1", "2"] * 3, "portraits": ["2"]}
    assert packs["portraits"][0].content[8:12] == b"WEBP"
    for name in ("ffpp", "portraits", "generated", "watched", "cache"):
        shutil.rmtree(data_copy / name)
    pack.main(["cdc", recipe, *options[:4], "--webp", "portraits"])
    assert read_pack(get_pack_path(data_copy, "portraits"))[0].content == packs["portraits"][0].content
    cdc.main([recipe, *options, "--stage", "teachers"])
    assert (tmp_path / "run/teachers.safetensors").exists()


def test_pack_lists_every_input_of_ict_recipe():
    inputs = pack.list_recipe_inputs(IctRecipe.read("gpu"))
    assert {source.path for source in inputs.sources} == {"celeba", "ffhq", "ffpp/train"}
    assert inputs.watched_names[0] == "bench/lfw" and inputs.adapter_roles[0].depth == 24


@pytest.mark.parametrize(
    ("options", "message"), [([], "portraits: no face to pack, of 2"), (["--webp", "typo"], "got ['typo']")]
)
def test_pack_rejects_wholly_duplicated_source_and_unknown_name(data_copy, tmp_path, capsys, options, message):
    with pytest.raises(SystemExit):
        pack.main(["ict", "smoke", *build_data_arguments(data_copy, tmp_path)[:4], *options])
    assert message in capsys.readouterr().err


def test_autoencoder_reconstructions_pair_with_their_originals(data_copy, tmp_path, face_detector, monkeypatch):
    from diffusers import AutoencoderKL

    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    tiny_vae = AutoencoderKL(**blocks, block_out_channels=[4, 4], norm_num_groups=2, mid_block_add_attention=False)
    tiny_vae.save_pretrained(tmp_path / "vae")
    recipe = write_recipe(tmp_path, "smoke-teachers", {"blended = 1, sharp": "decoded = 1, sharp"})
    options = build_data_arguments(data_copy, tmp_path / "run")
    autoencoder.main([recipe, *options, "--autoencoder", str(tmp_path / "vae"), "--count", "4", "--threads", "1"])

    store = FaceStore(data_copy, FaceCache(data_copy / "cache", face_detector), 8)
    mix = Mix(sources=[CdcRecipe.read(recipe).data.sources[1]])
    sources = store.load_mix(mix)
    originals, decoded = sources[0][1][:2], sources[0][1][2:]
    assert len(decoded) == 4 and {face.sample.method for face in decoded} == {DECODED, DECODED_MORPH}
    for face in decoded:
        assert face.sample.person == originals[face.frame].sample.person
        assert face.load()[0].shape == originals[face.frame].load()[0].shape
    _, classes = PairBatches(sources, mix, ALL_FORGERIES, [TIGHT.widen(1, 32)], 40, 0)[0]
    assert set(classes[1::2].tolist()) == {FaceClass.SWAP, FaceClass.REENACTMENT, FaceClass.GENERATED}

    shutil.rmtree(data_copy / "portraits/1")
    with pytest.raises(DatasetError, match="portraits has changed"):
        store.load_mix(mix)

    # Training writes a missing pack itself.
    store.get_decoded_path(mix.sources[0]).unlink()
    monkeypatch.setattr(autoencoder.write_decoded_packs, "__defaults__", (str(tmp_path / "vae"), 1))
    cdc.main([recipe, *options, "--stage", "teachers", "--threads", "1"])
    assert len(store.load_mix(mix)[0][1]) == 1 + 1


@pytest.mark.parametrize(
    ("update", "face_class"),
    [({"noisy_labels": True}, FaceClass.NOISY_SWAP), ({"unpaired": True}, FaceClass.SWAP)],
)
def test_source_flags_determine_face_class(store, update, face_class):
    mix = Mix(sources=[LABELLED.model_copy(update=update), PEOPLE], reenactments=())
    _, classes = PairBatches(store.load_mix(mix), mix, ALL_FORGERIES, [TIGHT.widen(1, 32)], 8, 0)[0]
    assert classes.tolist() == [FaceClass.GENUINE, face_class] * 4


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("183", "real"), ("184_253", "Deepfakes"), ("185", "Face2Face")], {"faceforensics": ["183", "184", "185"]}),
        ([("b000", "Deepfakes"), ("b001", "FaceSwap")], {"faceforensics": [str(number) for number in range(100, 889)]}),
        ([("forgery", "dfdc")], {"dfdc": ["forgery", "original"]}),
        ([("183", "real"), ("184", "fake")], {}),
    ],
)
def test_list_training_videos_recognises_public_sets(rows, expected):
    faces = [SimpleNamespace(sample=Sample(Path(f"{stem}.jpg"), method, "original")) for stem, method in rows]
    assert list_training_videos([(LABELLED, faces)]) == expected
