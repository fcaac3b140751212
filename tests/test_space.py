"""The Hugging Face Space. No test contacts Hugging Face."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from importlib.metadata import requires
from unittest.mock import create_autospec

import pytest
from gradio_client import Client, handle_file
from helpers import ALTERED, ASTRONAUT, ROOT, run_server
from huggingface_hub import HfApi, SpaceCard
from packaging.requirements import Requirement

from demo import space
from facewitness import Detector, FacewitnessError, ReferenceSet
from facewitness.detector import ScanRequest
from facewitness.report.html import Report
from facewitness.web.zero_gpu import ZeroGpuDetector, get_gpu_seconds


def test_requirements_are_compatible_with_what_spaces_install_beside_them():
    """Spaces add `gradio[oauth,mcp]`, and ZeroGPU caps torch. Two ranges that overlap share one of their bounds."""
    platform_requirements = [
        requirement
        for requirement in map(Requirement, [*requires("gradio"), "torch<=2.13.0"])
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("oauth", "mcp"))
    ]
    checked_names = set()
    for requirement in map(Requirement, space.list_requirements(cpu_only=False)):
        for other in platform_requirements:
            if other.name.lower() == requirement.name and (combined := requirement.specifier & other.specifier):
                assert any(bound.version in combined for bound in combined), f"{requirement} conflicts with {other}"
                checked_names.add(requirement.name)
    assert {"pydantic", "torch"} <= checked_names


def test_assembled_directory_serves_a_scan(detector, tmp_path):
    space.main([str(tmp_path), "--cpu-only"])
    with run_server(command=[sys.executable, "app.py"], cwd=tmp_path) as url:
        result = Client(url, verbose=False).predict(handle_file(ALTERED), api_name="/scan")
    assert result["probability"] == detector.scan(ALTERED).probability


def test_space_states_the_terms_and_holds_no_references(tmp_path, monkeypatch):
    for name in ("facewitness", "demo"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("weights"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for path in ("references/team", "facewitness/team"):
        ReferenceSet(tmp_path / path, create=True)
    monkeypatch.setattr(space, "ROOT", tmp_path)
    space.assemble_space(directory := tmp_path / "space", cpu_only=False)
    card = SpaceCard.load(directory / "README.md")
    assert (card.data.sdk, card.data.python_version) == ("gradio", "3.12") and (directory / card.data.app_file).exists()
    assert "non-commercial" in card.text and "torch" in (directory / "requirements.txt").read_text()
    assert not [*directory.rglob("*.sqlite*")]
    with pytest.raises(FacewitnessError, match="not empty"):
        space.assemble_space(directory, cpu_only=False)


@pytest.mark.parametrize(
    ("public", "is_private", "upload_count"), [(False, True, 1), (True, False, 1), (False, False, 0)]
)
def test_upload_is_public_only_on_request(tmp_path, public, is_private, upload_count):
    hub = create_autospec(HfApi, instance=True)
    hub.space_info.return_value.private = is_private
    try:
        space.upload_space(tmp_path, "owner/name", hub, public=public)
    except FacewitnessError as error:
        assert "--public" in str(error)
    assert (hub.create_repo.call_args.kwargs["private"], hub.upload_folder.call_count) == (not public, upload_count)


def test_requested_gpu_time_fits_anonymous_quota_after_scaling():
    sources = ["a.JPG", "a.mp4", "a.gif", "no-suffix", b"content"]
    image_seconds, *other_seconds = (get_gpu_seconds(ScanRequest(source, None, 60, 0.5)) for source in sources)
    assert all(image_seconds < seconds <= 120 / 1.5 for seconds in other_seconds)


def scan_in_forked_worker():
    """Imitate ZeroGPU on a CPU: the decorated function runs in a fork, and its return value is pickled."""
    import torch

    from facewitness.runtime import backends, torch_gpu

    backends.has_cuda, torch_gpu.select_device = lambda: True, lambda: torch.device("cpu")
    torch.set_num_threads(1)

    def create_decorator(duration):
        def decorate(function):
            def call_in_fork(*arguments):
                assert duration(*arguments) > 0
                results, context = multiprocessing.SimpleQueue(), multiprocessing.get_context("fork")
                context.Process(target=lambda: results.put(function(*arguments))).start()
                return results.get()

            return call_in_fork

        return decorate

    detector, references = ZeroGpuDetector(Detector(backend="torch"), create_decorator), ReferenceSet()
    detector.enrol(references, "Person A", [ASTRONAUT])
    details = detector.examine(ASTRONAUT.read_bytes(), references=references)
    print(details.backend, Report(details, detector).render_document(), detector.scan(__file__).error)


def test_scan_crosses_zero_gpu_fork():
    command = [sys.executable, "-c", "import test_space; test_space.scan_in_forked_worker()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
    output = subprocess.run(command, capture_output=True, text=True, check=True, env=environment, timeout=300).stdout
    assert all(text in output for text in ("Nearest by inner face: Person A", "torch (f16", "not a JPEG"))
