import threading
from copy import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ADMIRAL, ALTERED, ASTRONAUT, build_data_arguments
from hypothesis import settings
from PIL import Image

from facewitness import Detector
from facewitness.media import read_image
from facewitness.runtime.face_detection import open_face_detector
from facewitness.scoring.calibration import Calibration, Term
from train.blending import self_blend

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FACEWITNESS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def detector():
    return Detector()


@pytest.fixture(scope="session")
def calibrated_detector(detector):
    """Clears ASTRONAUT and ADMIRAL and flags ALTERED, whatever the shipped calibration is."""
    *genuine, forged = (detector.scan(path).faces[0].signals["cdc"] for path in (ASTRONAUT, ADMIRAL, ALTERED))
    term = Term(weight=8 / (forged - max(genuine)), neutral=(forged + max(genuine)) / 2)
    calibration = Calibration(terms={"cdc": term}, bias=0, no_sign_below=0.35, likely_above=0.8, fitted_on=[])
    calibrated, bundle = copy(detector), detector.bundle
    calibrated.bundle = replace(bundle, manifest=bundle.manifest.model_copy(update={"calibration": calibration}))
    return calibrated


@pytest.fixture(scope="session")
def face_detector():
    return open_face_detector()


@pytest.fixture(scope="session")
def astronaut():
    return read_image(ASTRONAUT)


@pytest.fixture(scope="session")
def landmarks(face_detector, astronaut):
    return face_detector.detect_faces(astronaut)[0].landmarks


@pytest.fixture(scope="session")
def data(tmp_path_factory, face_detector):
    """A data directory for the smoke recipes."""
    root, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for number, path in enumerate([ASTRONAUT, ADMIRAL], 1):
        image = read_image(path)[:400, 100:420]
        landmarks = face_detector.detect_faces(image)[0].landmarks
        files = {f"portraits/{number}": image, "verification/real": image, "generated/flipped": image[:, ::-1]}
        for split in ("train", "val"):
            files[f"ffpp/{split}/real"] = image
            for method in ("Deepfakes", "Face2Face"):
                files[f"ffpp/{split}/{method}"] = self_blend(image, landmarks, rng, swap=method == "Deepfakes")[1]
        for directory, pixels in files.items():
            (root / directory).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / directory / f"{number}.jpg")
        Image.fromarray(image[:, ::-1]).save(root / f"verification/real/{number}_mirrored.jpg")
    (root / "verification/pairs.csv").write_text("first,second,same_person\n1.jpg,1.jpg,1\n1.jpg,2.jpg,0\n")
    return root


@pytest.fixture(scope="session")
def smoke_run(data):
    """The output directory of CDC's and ICT's `smoke` recipes. Copy it before changing it."""
    from train import cdc, ict

    for command in (cdc, ict):
        command.main(["smoke", *build_data_arguments(data, data / "run"), "--threads", "1"])
    return data / "run"


@pytest.fixture(scope="session")
def teachers_run(data):
    """The output directory of the `smoke-teachers` recipe, with `teachers.safetensors` and `student.safetensors`."""
    from train import cdc

    cdc.main(["smoke-teachers", *build_data_arguments(data, data / "teachers-run"), "--threads", "1"])
    return data / "teachers-run"


@pytest.fixture(scope="session")
def live_server(detector):
    """The whole web application on a thread of this process, so that a test can patch its detector and limits."""
    import uvicorn

    from facewitness.web import limits
    from facewitness.web.server import bind_socket, create_app, format_url
    from facewitness.web.uploads import open_upload_directory

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "CLEANUP_INTERVAL_SECONDS", 0.2)
        patch.setenv("GRADIO_TEMP_DIR", "")  # create_app sets it
        with bind_socket("127.0.0.1", 0) as listener, open_upload_directory() as upload_directory:
            app = create_app(detector, upload_directory)
            server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            yield SimpleNamespace(url=format_url(listener), app=app, upload_directory=upload_directory)
            server.should_exit = True
            thread.join()
