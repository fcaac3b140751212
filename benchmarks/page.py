"""Time from choosing a photo to seeing its verdict in Chromium, against the library: `python -m benchmarks.page`."""

import argparse
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import Page, sync_playwright

from benchmarks.processes import run_server
from benchmarks.table import RESULTS_DIRECTORY, write_table
from facewitness import Detector
from facewitness.assets import EXAMPLES

REPEAT_COUNT = 15
START_TIMER = """() => {
    window.verdictTime = new Promise(resolve => addEventListener("change", ({ timeStamp }) => {
        const previous = document.querySelector(".fw-verdict");
        const check = () => [previous, null].includes(document.querySelector(".fw-verdict"))
            ? requestAnimationFrame(check) : resolve(performance.now() - timeStamp);
        check();
    }, { capture: true, once: true }));
}"""


def measure_page_ms(page: Page, path: Path) -> float:
    page.evaluate(START_TIMER)
    page.locator("#file-input").set_input_files(path)
    milliseconds = float(page.evaluate("verdictTime"))
    page.wait_for_selector(".fw-heat")  # so that the pictures do not slow the next measurement
    return milliseconds


def measure_library_ms(detector: Detector, path: Path) -> float:
    start_time = time.perf_counter()
    detector.scan(path)
    return 1000 * (time.perf_counter() - start_time)


def iter_rows(page: Page, directory: Path) -> Iterator[dict[str, object]]:
    detector = Detector()
    for name, side in (("512 px portrait", 512), ("12-megapixel portrait", 3464)):
        Image.open(EXAMPLES[0].path).resize((side, side)).save(path := directory / f"{side}.jpg", quality=92)
        timings = [(measure_library_ms(detector, path), measure_page_ms(page, path)) for _ in range(REPEAT_COUNT + 1)]
        library_ms, page_ms = (round(median(column)) for column in zip(*timings[1:], strict=True))
        yield {"input": name, "repeats": REPEAT_COUNT, "median library ms": library_ms, "median page ms": page_ms}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY / "page.csv")
    options = parser.parse_args()
    with TemporaryDirectory() as directory, run_server() as (url, _), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        page.wait_for_selector("[data-ready]", timeout=120_000)
        write_table(options.out, iter_rows(page, Path(directory)))


if __name__ == "__main__":
    main()
