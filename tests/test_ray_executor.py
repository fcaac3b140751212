"""`facewitness scan --ray`, on a two-worker cluster that the test starts."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from helpers import ADMIRAL, ALTERED, ASTRONAUT
from ray.cluster_utils import Cluster


@pytest.fixture(scope="module")
def cluster():
    ray_cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 2, "num_gpus": 0, "include_dashboard": False}
    )
    yield ray_cluster
    ray_cluster.shutdown()


def start_scan(cluster, *arguments, cwd, stdout=subprocess.PIPE):
    command = [sys.executable, "-m", "facewitness", "scan", "--json", "--ray", cluster.address, *arguments]
    return subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True, cwd=cwd)


def wait_until(process, condition):
    """Poll `condition` while `process` runs, and return its first truthy value."""
    while not (value := condition()):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return value


def find_busy_worker():
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if re.match(r"ray::.*_scan", " ".join(process.cmdline())):
                return process
    return None


def test_ray_scan_records_each_file_once_after_driver_and_worker_are_killed(cluster, detector, tmp_path):
    (tmp_path / "photos").mkdir()
    photos, names = [ASTRONAUT, ADMIRAL, ALTERED, __file__], [f"photos/{index:03}.jpg" for index in range(120)]
    for index, name in enumerate(names):
        shutil.copy(photos[index % 4], tmp_path / name)
    results = [detector.scan(photo).to_dict() for photo in photos]
    expected = [results[index % 4] | {"path": name} for index, name in enumerate(names)]

    journal, stdout_path = tmp_path / "journal", tmp_path / "stdout"
    journal.touch()
    os.link(journal, tmp_path / "out.jsonl.unfinished")

    def has_entries(count):
        return lambda: journal.read_text().count("}]\n") >= count

    with start_scan(cluster, "photos", "--output", "out.jsonl", cwd=tmp_path, stdout=subprocess.DEVNULL) as first:
        wait_until(first, has_entries(10))
        first.kill()
    with (
        stdout_path.open("w") as stdout,
        start_scan(cluster, "photos", "--output", "out.jsonl", cwd=tmp_path, stdout=stdout) as second,
    ):
        wait_until(second, has_entries(30))
        wait_until(second, find_busy_worker).kill()
        second.communicate()
    assert ([json.loads(line) for line in stdout_path.read_text().splitlines()], second.returncode) == (expected, 1)
    assert sorted(json.loads(line)["path"] for line in (tmp_path / "out.jsonl").read_text().splitlines()) == names
    journalled_paths = [json.loads(line)[1]["path"] for line in journal.read_text().splitlines() if line]
    assert len(journalled_paths) == len({*journalled_paths}) == 90


def test_ray_worker_setup_error_exits_with_2(cluster, tmp_path):
    with start_scan(cluster, ALTERED, "--model", "/no/where", cwd=tmp_path) as failed:
        stdout, stderr = failed.communicate()
    assert (failed.returncode, stdout) == (2, "")
    assert "on a Ray worker: there is no model" in stderr and "Traceback" not in stderr
