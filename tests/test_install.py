"""The package as users install it: outside the checkout, and without torch."""

import json
import shutil
import subprocess
import sys

import pytest
from gradio_client import Client, handle_file
from helpers import ALTERED, ROOT, run_server


def run_command(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("environment")
    run_command(sys.executable, "-m", "venv", directory)
    yield directory / "bin"
    shutil.rmtree(directory)


def build_wheel(directory):
    run_command(sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT)
    return next(directory.glob("*.whl"))


def create_git_url(directory):
    """A git repository with a copy of the working tree, including uncommitted changes."""
    git = ["git", "--git-dir", directory / "repository", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    run_command(*git, "init", "--bare")
    run_command(*git, "--work-tree", ROOT, "add", "--all", cwd=ROOT)
    run_command(*git, "--work-tree", ROOT, "commit", "--no-gpg-sign", "--message", "Snapshot", cwd=ROOT)
    return f"git+{(directory / 'repository').as_uri()}"


@pytest.mark.install
@pytest.mark.parametrize("source", [build_wheel, create_git_url])
def test_installed_package_scans_and_serves(source, environment, detector, tmp_path):
    run_command(environment / "pip", "uninstall", "--yes", "facewitness")
    run_command(environment / "pip", "install", source(tmp_path))
    assert "torch" not in run_command(environment / "pip", "list")

    expected = pytest.approx(detector.scan(ALTERED).probability, abs=0.01)
    scanned = run_command(environment / "facewitness", "scan", "--json", ALTERED, cwd=tmp_path)
    assert json.loads(scanned)["probability"] == expected
    with run_server(command=[environment / "facewitness", "serve"], cwd=tmp_path) as address:
        assert Client(address, verbose=False).predict(handle_file(ALTERED), api_name="/scan")["probability"] == expected


def test_scanning_imports_neither_torch_nor_gradio(tmp_path):
    script = """
import sys, facewitness.cli
facewitness.cli.main(["scan", sys.argv[1], "--report", sys.argv[2]])
print(*sys.modules)"""
    assert {"torch", "gradio"}.isdisjoint(run_command(sys.executable, "-c", script, ALTERED, tmp_path).split())
