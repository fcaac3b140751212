"""Reference sets with the shipped model, in Python and the CLI."""

import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import ADMIRAL, ASTRONAUT, scale_image, stack_horizontally, write_video
from PIL import Image

from facewitness import Detector, ReferenceSet
from facewitness.cli import main
from facewitness.errors import ReferenceSetError
from facewitness.media import read_image
from facewitness.references.store import FILE
from train.image_ops import to_uint8
from train.masks import create_blending_mask
from train.swaps import transplant_face

WRITER = """
import sys, types, numpy as np
from facewitness.references.store import ReferenceCrop, ReferenceSet
references, model = ReferenceSet(sys.argv[1], create=True), types.SimpleNamespace(version="v")
for number in range(int(sys.argv[3])):
    crops = [ReferenceCrop(b"", np.random.bytes(100_000)) for _ in range(3)]
    references.add(f"{sys.argv[2]} {number}", crops, np.ones((3, 2, 4)), model)
    print(number, flush=True)"""


@pytest.fixture
def enrolled(detector, astronaut, tmp_path):
    references = ReferenceSet(tmp_path / "set", create=True)
    assert detector.enrol(references, "Person A", [astronaut[:, ::-1], scale_image(astronaut, 0.8)]).added == 2
    return references


def test_scan_matches_enrolled_person(calibrated_detector, enrolled):
    (face,) = calibrated_detector.scan(ASTRONAUT, references=enrolled).faces
    assert (face.match, face.verdict) == ("Person A", "no_sign_of_forgery")
    assert face.comparison.startswith("This face resembles Person A. A face swap can") and face.claim is None


def test_impostor_gets_no_match_and_unchanged_probability(detector, enrolled):
    (compared,), (alone,) = detector.scan(ADMIRAL, references=enrolled).faces, detector.scan(ADMIRAL).faces
    assert (compared.match, compared.probability) == (None, alone.probability)
    assert compared.signals["ict_ref"] > 0 and "Person A" not in compared.comparison


def test_swap_into_enrolled_head_reports_region_difference(detector, enrolled, astronaut, landmarks, face_detector):
    rng, donor = np.random.default_rng(0), read_image(ADMIRAL)
    transplanted = transplant_face(donor, face_detector.detect_faces(donor)[0].landmarks, astronaut, landmarks, rng)
    swap = to_uint8(
        astronaut + (transplanted - astronaut) * create_blending_mask(astronaut.shape, landmarks, rng, swap=True)
    )
    (forged,), (genuine,) = (detector.scan(image, references=enrolled).faces for image in (swap, astronaut))
    assert forged.comparison == "The outer face resembles Person A much more closely than the inner face does."
    assert all(forged.signals[name] > 2 * genuine.signals[name] for name in ("ict", "ict_ref"))


def test_tight_crop_gets_caution_and_no_identity_signal(detector, enrolled, astronaut):
    (face,) = detector.scan(astronaut[72:178, 176:274], references=enrolled).faces
    evidence = detector.bundle.manifest.calibration.compute_log_likelihood_ratio(
        face.signals | {"ict": None, "ict_ref": None}
    )
    assert face.probability == pytest.approx(1 / (1 + np.exp(-evidence)), abs=2e-4)
    assert face.judged and face.match is None and "cuts off the head" in face.cautions[0]


def test_claim_compares_only_with_claimed_person(detector, enrolled):
    detector.enrol(enrolled, "Person B", [ADMIRAL])
    claims = (None, " person  b", "Person A")
    unclaimed, mated, other = (detector.scan(ADMIRAL, references=enrolled, claimed=claim).faces[0] for claim in claims)
    assert [face.match for face in (unclaimed, mated, other)] == ["Person B", "Person B", None]
    assert (unclaimed.claim, mated.claim) == (None, "consistent") and other.claim in ("cannot_tell", "different_person")
    for references in (enrolled, None):
        with pytest.raises(ReferenceSetError, match="enrolled"):
            detector.scan(ADMIRAL, references=references, claimed="Person C")


def test_enrolment_reports_each_skip_reason(detector, enrolled, astronaut, tmp_path):
    sources = {
        "no face": astronaut[300:],
        "several faces": stack_horizontally(ASTRONAUT, ASTRONAUT),
        "too small": scale_image(astronaut, 0.3),
        "cuts off the head": astronaut[72:178, 176:274],
        "already enrolled": astronaut[:, ::-1],
        "cannot be opened": tmp_path / "missing.jpg",
        "someone else": ADMIRAL,
    }
    enrolment = detector.enrol(enrolled, "PERSON A", [*sources.values(), ASTRONAUT])
    assert all(text in skipped.reason for text, skipped in zip(sources, enrolment.skipped, strict=True))
    assert (enrolment.added, enrolled.people()) == (1, {"Person A": 3})
    assert detector.enrol(enrolled, "Person A", [ADMIRAL], same_person=True).added == 1


def test_enrolment_without_a_majority_enrols_nobody_and_fails(tmp_path, capsys):
    assert main(["references", "add", str(tmp_path), "Person A", str(ASTRONAUT), str(ADMIRAL)]) == 1
    assert "--same-person" in capsys.readouterr().out and ReferenceSet(tmp_path).people() == {}


def test_enrolment_accepts_video(detector, astronaut, tmp_path):
    write_video(tmp_path / "a.mp4", [np.roll(astronaut, 5 * shift, 1) for shift in range(3)])
    references = ReferenceSet()
    assert detector.enrol(references, "Person A", tmp_path / "a.mp4").added == 3
    assert detector.scan(ASTRONAUT, references=references).faces[0].match == "Person A"


def test_names_are_normalized_and_never_interpreted(detector, tmp_path):
    references, name = ReferenceSet(tmp_path / "set", create=True), "../Zoë'); DROP TABLE photos; <b>{match}"
    detector.enrol(references, name.replace("ë", "e\u0308"), [ADMIRAL])
    assert detector.scan(ADMIRAL, references=references).faces[0].match == name
    assert [path.name for path in tmp_path.rglob("*")] == ["set", FILE]
    for bad in ("", " ", "a\x1b[8m", "a" * 101, "caf\udce9"):
        with pytest.raises(ReferenceSetError, match="a name needs"):
            detector.enrol(references, bad, [ADMIRAL])


def test_remove_erases_person_for_all_readers(detector, enrolled):
    detector.enrol(enrolled, "Person B", [ADMIRAL])
    gallery = enrolled.get_gallery(detector.ict)
    traces = [b"Person A", gallery.embeddings[0].tobytes()[:64], enrolled.get_crop(gallery.photo_ids[0]).jpeg[-64:]]
    assert all(trace in (enrolled.directory / FILE).read_bytes() for trace in traces)
    assert ReferenceSet(enrolled.directory).remove("person a") == 2
    assert not any(trace in file.read_bytes() for trace in traces for file in enrolled.directory.iterdir())
    assert [detector.scan(photo, references=enrolled).faces[0].match for photo in (ASTRONAUT, ADMIRAL)] == [
        None,
        "Person B",
    ]
    enrolled.remove("Person B")
    assert detector.scan(ADMIRAL, references=enrolled) == detector.scan(ADMIRAL)


def test_reference_set_recomputes_embeddings_for_another_model(detector, enrolled):
    expected = detector.scan(ASTRONAUT, references=enrolled)
    with closing(sqlite3.connect(enrolled.directory / FILE, isolation_level=None)) as file:
        file.execute("UPDATE photos SET model = 'older', identities = x'0000'")
        assert detector.scan(ASTRONAUT, references=enrolled) == expected
        assert file.execute("SELECT DISTINCT model FROM photos").fetchall() == [(detector.ict.version,)]


def test_concurrent_and_killed_writers_keep_committed_rows(tmp_path):
    killed, finished = (
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, name, count], stdout=subprocess.PIPE)
        for name, count in (("killed", "100000"), ("finished", "20"))
    )
    with killed, finished:
        for _ in range(20):
            assert killed.stdout.readline()
        time.sleep(0.003)
        killed.kill()
        assert finished.wait() == 0
    people = ReferenceSet(tmp_path).people()
    assert people.keys() >= {f"{name} {number}" for name in ("killed", "finished") for number in range(20)}
    assert set(people.values()) == {3}


def test_missing_corrupt_or_newer_set_raises_and_is_unchanged(enrolled, tmp_path):
    with pytest.raises(ReferenceSetError, match="no reference set"):
        Detector(references=tmp_path / "typo")
    with closing(sqlite3.connect(enrolled.directory / FILE)) as file:
        file.execute("PRAGMA user_version = 2")
    with pytest.raises(ReferenceSetError, match="format version 2"):
        ReferenceSet(enrolled.directory, create=True)
    (tmp_path / FILE).write_text("someone's notes, and no database at all" * 9)
    with pytest.raises(ReferenceSetError, match="not a database"):
        ReferenceSet(tmp_path, create=True)
    assert (tmp_path / FILE).read_text().startswith("someone's notes") and not (tmp_path / "typo").exists()


def test_cli_enrols_compares_reports_and_removes(detector, tmp_path, capsys):
    directory, reports = str(tmp_path / "set"), tmp_path / "reports"
    assert main(["references", "add", directory, "<i>A", str(ASTRONAUT), str(tmp_path / "missing.jpg")]) == 1
    assert main(["references", "list", directory]) == 0
    added, skipped, listed = capsys.readouterr().out.splitlines()
    assert (added, listed) == ("Enrolled 1 photo of <i>A.", "<i>A: 1 photo") and "missing.jpg" in skipped

    namesake = shutil.copy(ADMIRAL, tmp_path / ASTRONAUT.name)
    assert (
        main(["scan", str(ASTRONAUT), str(namesake), "--json", "--references", directory, "--report", str(reports)])
        == 0
    )
    expected = [detector.scan(photo, references=ReferenceSet(directory)).to_dict() for photo in (ASTRONAUT, namesake)]
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == expected
    pages = [(report / "report.html").read_text("utf-8") for report in reports.iterdir()]
    assert sorted("resembles &lt;i&gt;A" in page for page in pages) == [False, True]
    for report in reports.iterdir():
        for name in ("heat", "inner-attention", "outer-attention", "nearest-by-inner", "nearest-by-outer"):
            assert Image.open(report / f"face-1-{name}.png").size == (224, 224)
        assert "This face" in "".join(ElementTree.parse(report / "face-1-distance.svg").getroot().itertext())

    assert main(["references", "remove", directory, "<i>A"]) == 0
    with pytest.raises(SystemExit, match="2"):
        main(["references", "remove", directory, "<i>A"])
