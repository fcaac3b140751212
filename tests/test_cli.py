"""`facewitness scan`."""

import csv
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from helpers import ADMIRAL, ALTERED, ASTRONAUT
from PIL import Image

from facewitness import Detector, ReferenceSet, Verdict
from facewitness.batch.job import Job
from facewitness.cli import main


@pytest.fixture
def fixed_verdicts(detector, monkeypatch):
    """Copies of `ALTERED` are likely forged and other photos are cleared, whatever the model's weights."""
    examine, altered_sha256 = Detector.examine, hashlib.sha256(ALTERED.read_bytes()).hexdigest()

    def examine_with_fixed_verdict(self, source, **options):
        details = examine(self, source, **options)
        if (result := details.result).status != "ok":
            return details
        is_forged = result.sha256 == altered_sha256
        verdict = Verdict.LIKELY_FORGED if is_forged else Verdict.NO_SIGN_OF_FORGERY
        fields = {"verdict": verdict, "probability": 0.99 if is_forged else 0.01}
        return replace(details, result=replace(result, faces=[replace(result.faces[0], **fields)], **fields))

    monkeypatch.setattr(Detector, "examine", examine_with_fixed_verdict)
    monkeypatch.setattr(Job, "detector", detector)


def test_scan_json_continues_after_unreadable_file(detector, tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "a.jpg").write_text("not a photo")
    Image.new("RGB", (64, 64)).save(tmp_path / "b.png")
    shutil.copy(ALTERED, tmp_path / "inner" / "顔 1.JPG")
    process = subprocess.run([sys.executable, "-m", "facewitness", "scan", tmp_path, "--json"], capture_output=True)
    expected = [detector.scan(tmp_path / name).to_dict() for name in ("a.jpg", "b.png", "inner/顔 1.JPG")]
    assert [json.loads(line) for line in process.stdout.splitlines()] == expected
    assert (process.returncode, process.stderr) == (1, b"")


@pytest.mark.usefixtures("fixed_verdicts")
def test_scan_escapes_control_characters_in_file_name(tmp_path, capsys):
    shutil.copy(ALTERED, tmp_path / "a.jpg: no sign of forgery\n\x1b[8m.jpg")
    assert main(["scan", str(tmp_path)]) == 0
    (line,) = capsys.readouterr().out.splitlines()
    assert r"\n\x1b[8m.jpg: likely forged" in line


@pytest.mark.parametrize(
    "arguments", [["--prior", "1"], ["--backend", "abacus"], ["--model", "/no/where"], ["--faces", "x"]]
)
def test_scan_usage_error_exits_with_2(arguments, capsys):
    with pytest.raises(SystemExit) as raised:
        main(["scan", str(ASTRONAUT), *arguments])
    captured = capsys.readouterr()
    assert (raised.value.code, captured.out) == (2, "")
    assert arguments[1] in captured.err


@pytest.mark.usefixtures("fixed_verdicts")
def test_scan_sorts_by_verdict_and_escapes_csv_formulas(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ['=HYPERLINK("x"),1.jpg', "b.jpg", os.fsdecode(b"caf\xe9.jpg")]
    for name, photo in zip(names, (ASTRONAUT, ALTERED, __file__), strict=True):
        shutil.copy(photo, name)
    assert main(["scan", ".", "--output", "out/results.CSV"]) == 1
    assert [line.split("  ")[0] for line in capsys.readouterr().out.splitlines()] == [
        "Verdict",
        "Likely forged",
        "No sign of forgery",
        "Error",
    ]
    rows = csv.DictReader((tmp_path / "out/results.CSV").read_text("utf-8-sig").splitlines())
    assert [row["path"] for row in rows] == ["b.jpg", f"'{names[0]}", r"caf\udce9.jpg"]
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["results.CSV"]


@pytest.mark.parametrize(("arguments", "expected_rescanned"), [([], "bd"), (["--prior", "0.4"], "abcd")])
@pytest.mark.usefixtures("fixed_verdicts")
def test_resumed_scan_rescans_only_changed_files(tmp_path, monkeypatch, arguments, expected_rescanned):
    files = [shutil.copy(ADMIRAL, tmp_path / os.fsdecode(name + b"\xe9.jpg")) for name in (b"a", b"b", b"c", b"d")]
    command, examine, scanned = (
        ["scan", str(tmp_path), "--json", "--output", str(tmp_path / "o.jsonl")],
        Detector.examine,
        [],
    )

    def record_examine(detector, path, **options):
        if path.name[0] == "d" and "d" not in scanned:
            scanned.append("d")
            raise KeyboardInterrupt
        scanned.append(path.name[0])
        return examine(detector, path, **options)

    monkeypatch.setattr(Detector, "examine", record_examine)
    assert main(command) == 130
    with (tmp_path / "o.jsonl.unfinished").open("a") as journal:
        journal.write('["truncated", {"pa')
    shutil.copy(ALTERED, files[1])
    assert main(command + arguments) == 0
    assert "".join(sorted(scanned[4:])) == expected_rescanned
    resumed = (tmp_path / "o.jsonl").read_text()
    assert main(command + arguments) == 0
    assert resumed == (tmp_path / "o.jsonl").read_text()
    assert [json.loads(line)["path"] for line in resumed.splitlines()] == [str(files[index]) for index in (1, 0, 2, 3)]


def test_scan_counts_non_media_files_on_stderr(tmp_path, capsys):
    shutil.copy(ADMIRAL, tmp_path / "photo")
    for name in ("a.txt", "b.TXT", "LICENSE"):
        (tmp_path / name).write_text("text")
    assert main(["scan", str(tmp_path), "--json"]) == 0
    captured = capsys.readouterr()
    assert json.loads(captured.out)["path"] == str(tmp_path / "photo")
    assert captured.err == f"facewitness: skipped 3 non-media files in {tmp_path} (2 .txt, 1 without an extension)\n"


@pytest.mark.parametrize(("name", "expected_status"), [("empty", 2), ("mistyped", 1), ("corrupt.jpg", 1)])
def test_scan_that_reads_nothing_keeps_output(tmp_path, capsys, name, expected_status):
    (tmp_path / "empty").mkdir()
    (tmp_path / "corrupt.jpg").write_text("corrupt")
    (output := tmp_path / "results.csv").write_text("earlier rows")
    with pytest.raises(SystemExit) as raised:
        sys.exit(main(["scan", str(tmp_path / name), "--output", str(output)]))
    assert (raised.value.code, output.read_text()) == (expected_status, "earlier rows")
    assert "results.csv was not changed" in capsys.readouterr().err
    assert [*tmp_path.glob("results*")] == [output]


@pytest.mark.parametrize("error", [IndexError("injected"), MemoryError("injected")])
def test_exception_in_one_file_gives_error_result(detector, tmp_path, capsys, monkeypatch, error):
    Image.new("RGB", (77, 77)).save(tmp_path / "a.png")
    shutil.copy(ADMIRAL, tmp_path / "b.jpg")
    detect_faces = type(detector.face_detector).detect_faces

    def fail_on_small_image(self, image):
        if len(image) == 77:
            raise error
        return detect_faces(self, image)

    monkeypatch.setattr(type(detector.face_detector), "detect_faces", fail_on_small_image)
    assert main(["scan", str(tmp_path), "--json", "--output", str(tmp_path / "out.jsonl")]) == 1
    results = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [result["status"] for result in results] == ["error", "ok"] and "injected" in results[0]["error"]
    assert [result.to_dict() for result in detector.scan_many([tmp_path / "a.png", tmp_path / "b.jpg"])] == results


def test_failure_to_write_one_report_does_not_end_scan(tmp_path, capsys):
    command = ["scan", str(ADMIRAL), str(ASTRONAUT), "--json", "--report", str(tmp_path)]
    assert main(command) == 0
    (report,) = tmp_path.glob("*admiral*")
    shutil.rmtree(report)
    report.touch()
    assert main(command) == 1
    assert [json.loads(line)["status"] for line in capsys.readouterr().out.splitlines()] == ["ok", "ok", "error", "ok"]


@pytest.mark.parametrize("with_report", [False, True])
def test_scan_reads_stdin_from_pipe(detector, tmp_path, capsys, monkeypatch, with_report):
    with subprocess.Popen(["cat", ALTERED], stdout=subprocess.PIPE, text=True) as producer:
        monkeypatch.setattr(sys, "stdin", producer.stdout)
        assert main(["scan", "-", "--json", *(["--report", str(tmp_path)] if with_report else [])]) == 0
    assert json.loads(capsys.readouterr().out) == detector.scan(ALTERED).to_dict() | {"path": "-"}
    assert len([*tmp_path.glob("*/report.html")]) == with_report


@pytest.mark.parametrize(
    ("verdict", "fail_on", "expected_status"),
    [
        ("likely_forged", "likely_forged", 3),
        ("likely_forged", "inconclusive", 3),
        ("inconclusive", "inconclusive", 3),
        ("inconclusive", "likely_forged", 1),
        ("no_sign_of_forgery", "inconclusive", 1),
    ],
)
def test_fail_on_takes_precedence_over_unreadable_file(detector, monkeypatch, verdict, fail_on, expected_status):
    results = {"a": replace(detector.scan(ADMIRAL), verdict=Verdict(verdict)), "b": detector.scan("missing")}
    monkeypatch.setattr(Job, "detector", detector)
    monkeypatch.setattr(Job, "scan_file", lambda _job, path, _progress: results[path])
    assert main(["scan", "a", "b", "--fail-on", fail_on]) == expected_status


def test_references_list_and_remove_single_photos(detector, tmp_path, capsys):
    references = ReferenceSet(directory := str(tmp_path / "team"), create=True)
    detector.enrol(references, "Person A", [ASTRONAUT, ADMIRAL], same_person=True)
    detector.enrol(references, "Person B", [ALTERED])
    assert main(["references", "list", directory, "person a", "--out", str(tmp_path / "crops")]) == 0
    assert capsys.readouterr().out.split() == ["1", "2"]
    kept_jpeg, removed_jpeg = ((tmp_path / f"crops/{photo_id}.jpg").read_bytes() for photo_id in (1, 2))
    database = tmp_path / "team/references.sqlite"
    assert (kept_jpeg, removed_jpeg[-200:] in database.read_bytes()) == (references.get_crop(1).jpeg, True)
    with pytest.raises(SystemExit):  # photo 3 is Person B's
        main(["references", "remove", directory, "Person A", "--photo", "2", "3"])
    assert references.people() == {"Person A": 2, "Person B": 1}
    assert main(["references", "remove", directory, "Person A", "--photo", "2"]) == 0
    assert references.list_photo_ids("Person A") == [1] and removed_jpeg[-200:] not in database.read_bytes()
    assert sorted(references.get_gallery(detector.ict).photo_ids) == [1, 3]


@pytest.mark.usefixtures("fixed_verdicts")
def test_scan_report_is_self_contained(detector, tmp_path):
    assert main(["scan", str(ALTERED), "--report", str(tmp_path)]) == 0
    (page,) = (file.read_text("utf-8") for file in tmp_path.glob("*/report.html"))
    expected_texts = (
        "Likely forged",
        hashlib.sha256(ALTERED.read_bytes()).hexdigest(),
        detector.bundle.version,
        "never proof",
    )
    assert all(text in page for text in expected_texts)
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}
