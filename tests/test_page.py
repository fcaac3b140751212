"""The page in Chromium. All tests share one server and one browser, and assert what is visible."""

import csv
import hashlib
import re
import shutil
import threading
from io import BytesIO
from types import SimpleNamespace

import pytest
from axe_playwright_python.sync_playwright import Axe
from helpers import ADMIRAL, ALTERED, ASTRONAUT, stack_horizontally, wait_until, write_video
from PIL import Image, ImageFilter, PngImagePlugin
from playwright.sync_api import expect, sync_playwright
from pypdf import PdfReader

from facewitness.assets import EXAMPLES, Example
from facewitness.media import read_image
from facewitness.report import html
from facewitness.report.messages import TITLES, format_percent
from facewitness.results import FaceResult, Result, Verdict
from facewitness.web import limits
from facewitness.web.page import caption_example

expect.set_options(timeout=60_000)

DESKTOP, PHONE = {"width": 1440, "height": 900}, {"width": 375, "height": 740}
LIST_SMALL_TEXT = """() => [...document.querySelectorAll("body *")]
    .filter(node => node.checkVisibility() && [...node.childNodes].some(child => child.data?.trim()))
    .filter(node => parseFloat(getComputedStyle(node).fontSize) * (node.getScreenCTM?.()?.a ?? 1) < 11)
    .map(node => node.textContent)"""


@pytest.fixture(scope="module")
def context():
    with sync_playwright() as playwright:
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[loopback_only])
        context = browser.new_context(viewport=DESKTOP, permissions=["clipboard-read", "clipboard-write"])
        context.set_default_timeout(60_000)
        yield context


@pytest.fixture
def open_page(context, live_server):
    """Open a new visitor's page. The test fails if a script raises, or if a request goes to another host."""
    problems = []

    def check_request(request):
        if not request.url.startswith((live_server.url, "data:", "blob:")):
            problems.append(request.url)

    def open_page():
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", check_request)
        page.goto(live_server.url)
        page.wait_for_selector("[data-ready]")
        return page

    yield open_page
    for page in context.pages:
        page.goto("about:blank")
        page.close()
    assert problems == []


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def scan_gate(detector, monkeypatch, tmp_path):
    """The scan of `.path`, a copy of a photo, stays at 40% until `.release()`. `.calls` lists every scan."""
    released, examine, calls = threading.Event(), detector.examine, []

    def examine_after_release(path, **options):
        calls.append(path)
        while path.suffix == ".slow" and not released.wait(0.02):
            options["progress"](0.4)
        return examine(path, **options)

    monkeypatch.setattr(detector, "examine", examine_after_release)
    yield SimpleNamespace(
        path=shutil.copy(ADMIRAL, tmp_path / "long.slow"), release=released.set, hold=released.clear, calls=calls
    )
    released.set()


@pytest.fixture(scope="module")
def group_photo(tmp_path_factory):
    path = tmp_path_factory.mktemp("media") / "group.png"
    Image.fromarray(stack_horizontally(ALTERED, ADMIRAL)).save(path)
    return path


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Two shots of 2 seconds each."""
    frames = [read_image(path)[:400, :512] for path in (ALTERED, ADMIRAL) for _ in range(2)]
    return write_video(tmp_path_factory.mktemp("media") / "clip.mp4", frames, rate=1)


def add_files(page, *paths):
    page.locator("#file-input").set_input_files(paths)


def scan_file(page, path):
    add_files(page, path)
    expect(page.locator(".fw-verdict .fw-name")).to_have_text(path.name)


def get_row(page, name):
    return page.locator(".fw-row").filter(has=page.get_by_text(name, exact=True))


def wait_for_evidence(page):
    expect(page.locator(".fw-verdict")).to_be_visible()
    expect(page.locator("#status")).to_be_hidden()
    expect(page.locator(".fw-step")).to_have_count(0)


def download_text(page, locator):
    with page.expect_download() as download:
        locator.click()
    return download.value.path().read_text("utf-8-sig")


def enrol_person(page, name, *paths):
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Genuine photos or videos").set_input_files(paths)
    page.get_by_role("button", name="Enrol", exact=True).click()


def tab_to(page, locator):
    for _ in range(80):
        if locator.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"{locator} is not reachable with the Tab key")


def list_serious_violations(page):
    violations = Axe().run(page).response["violations"]
    serious = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
    return [(violation["id"], node["html"][:200]) for violation in serious for node in violation["nodes"]]


def test_first_screen_explains_product_and_scans_each_labelled_example(page, detector):
    for text in ("Is this face forged?", "Drop photos or videos here", "What is checked", "What is not"):
        expect(page.get_by_text(text, exact=True)).to_be_in_viewport()
    for example in EXAMPLES:
        expect(page.get_by_text(example.description)).to_be_in_viewport(ratio=1)
    for example in EXAMPLES:
        result = detector.scan(example.path)
        page.get_by_role("button", name=" ".join(caption_example(example, result))).click()
        expect(page.locator(".fw-verdict .fw-name")).to_have_text(example.path.name)
        expect(page.get_by_role("heading", name=TITLES[result.verdict], exact=True)).to_be_in_viewport()
        expect(page.locator(".fw-probability b")).to_have_text(format_percent(result.probability))
    expect(page.locator(".fw-row")).to_have_count(len(EXAMPLES))


@pytest.mark.parametrize(
    ("is_forged", "verdict", "expected"),
    [
        (False, Verdict.NO_SIGN_OF_FORGERY, ("Genuine", "A photo")),
        (True, Verdict.LIKELY_FORGED, ("Forged", "A photo")),
        (False, Verdict.INCONCLUSIVE, ("Hard case", "A photo: genuine, yet it gets “inconclusive”")),
        (True, Verdict.NO_SIGN_OF_FORGERY, ("Hard case", "A photo: forged, yet it gets “no sign of forgery”")),
    ],
)
def test_example_caption_agrees_with_its_verdict(is_forged, verdict, expected):
    result = Result(None, "image", "ok", None, verdict, 0.5, [FaceResult([0, 0, 9, 9], verdict, 0.5, {})])
    assert caption_example(Example(ASTRONAUT, is_forged, "A photo", ()), result) == expected


def test_paste_button_paste_key_and_drop_each_add_a_scan(page):
    page.get_by_role("button", name="Paste from the clipboard").click()
    expect(page.get_by_role("alert")).to_contain_text("Copy a picture first")
    page.evaluate("""async () => {
        const canvas = Object.assign(document.createElement("canvas"), { width: 64, height: 64 });
        const blob = await new Promise(resolve => canvas.toBlob(resolve));
        await navigator.clipboard.write([new ClipboardItem({ "image/png": blob })]);
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([blob], "dropped.png"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }""")
    page.get_by_role("button", name="Paste from the clipboard").click()
    page.keyboard.press("ControlOrMeta+V")
    for name in ("dropped.png", "pasted.png", "image.png"):
        expect(get_row(page, name)).to_contain_text("No face found")


def test_photo_verdict_shows_before_pictures_and_fills_the_width(page, detector, monkeypatch):
    released, explain = threading.Event(), detector.explain
    monkeypatch.setattr(detector, "explain", lambda details: released.wait(60) and explain(details))
    scan_file(page, ALTERED)
    expect(page.get_by_text("Making the pictures")).to_be_visible()
    expect(page.get_by_role("button", name="Save report")).to_be_in_viewport()
    expect(page.locator(".fw-zones span")).to_have_text(["No sign of forgery", "Inconclusive", "Likely forged"])
    released.set()
    expect(page.locator(".fw-heat")).to_have_js_property("naturalWidth", 224)
    expect(page.locator(".fw-attention")).to_have_count(2)
    expect(page.get_by_text("is the eyes, nose and mouth")).to_be_visible()
    for heading in page.locator("#result").get_by_role("heading", name="?").all():
        expect(heading.locator("xpath=following-sibling::*[1]")).to_have_text(re.compile(r"\w+ \w+.*\.", re.DOTALL))
    assert page.locator(".fw-face").bounding_box()["width"] > 0.9 * page.locator("#result").bounding_box()["width"]


def test_running_scan_keeps_progress_and_never_replaces_the_open_result(page, scan_gate):
    add_files(page, scan_gate.path)
    expect(page.get_by_role("heading", name="Scanning 40%")).to_be_visible()
    page.get_by_role("button", name="altered for this demo").click()
    expect(page.locator(".fw-verdict .fw-name")).to_have_text(ALTERED.name)
    scan_file(page, ASTRONAUT)
    expect(get_row(page, "long.slow").get_by_text("Scanning 40%")).to_be_visible()
    expect(page.get_by_role("button", name="Stop long.slow")).to_be_visible()
    scan_gate.release()
    expect(page.locator("#scan-counts")).to_have_text("3 files: 3 done")
    expect(page.locator(".fw-verdict .fw-name")).to_have_text(ASTRONAUT.name)

    for name in ("long.slow", ALTERED.name, ASTRONAUT.name):
        get_row(page, name).locator(".fw-row-open").click()
        expect(page.locator(".fw-verdict .fw-name")).to_have_text(name)
        expect(page.locator("[aria-current=true] bdi")).to_have_text(name)
        expect(get_row(page, name).locator("img")).to_have_js_property("naturalHeight", 128)
    assert len(scan_gate.calls) == 3


def test_third_visitor_sees_queue_position_until_a_scan_is_stopped(open_page, scan_gate):
    first, second, third = open_page(), open_page(), open_page()
    for page in (first, second):
        add_files(page, scan_gate.path)
        expect(page.get_by_role("heading", name="Scanning 40%")).to_be_visible()
    add_files(third, ASTRONAUT)
    expect(third.get_by_role("heading", name="Queued: number 1 in line")).to_be_visible()
    first.get_by_role("button", name="Stop", exact=True).click()
    expect(first.get_by_role("heading", name="Stopped")).to_be_visible()
    expect(first.get_by_role("button", name=re.compile("^Stop"))).to_have_count(0)
    expect(third.locator(".fw-verdict")).to_be_visible()
    expect(third.locator(".fw-row")).to_have_count(1)
    scan_gate.release()
    first.get_by_role("button", name="Scan again").click()
    expect(first.locator(".fw-verdict")).to_be_visible()


def test_directory_lists_same_named_unjudged_and_failed_files_in_order(page, detector, monkeypatch, tmp_path):
    examine = detector.examine

    def examine_or_raise(path, **options):
        if path.suffix == ".png":
            raise IndexError
        return examine(path, **options)

    monkeypatch.setattr(detector, "examine", examine_or_raise)
    for name, source in (("alice/IMG_1.jpg", ASTRONAUT), ("bob/IMG_1.jpg", ALTERED), ("crash.png", ADMIRAL)):
        (tmp_path / "case" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, tmp_path / "case" / name)
    Image.open(ASTRONAUT).filter(ImageFilter.GaussianBlur(6)).save(tmp_path / "case/blurred", "JPEG")
    (tmp_path / "case/bad.jpg").write_text("not a photo")
    (tmp_path / "case/notes.txt").write_text("not media")
    page.locator("#directory-input").set_input_files(tmp_path / "case")
    expect(page.locator("#scan-counts")).to_have_text("5 files: 3 done, 2 failed")
    expect(page.get_by_role("alert")).to_contain_text("Skipped 1 file that is not a photo or video.")
    names = [f"case/{name}" for name in ("bob/IMG_1.jpg", "alice/IMG_1.jpg", "blurred", "bad.jpg", "crash.png")]
    expect(page.locator(".fw-row-name")).to_have_text(names, use_inner_text=True)
    expect(page.locator(".fw-verdict .fw-name")).to_have_text(names[0])
    expect(get_row(page, "case/crash.png")).to_contain_text("Something went wrong")
    table = download_text(page, page.get_by_role("link", name="CSV"))
    assert [row["path"] for row in csv.DictReader(table.splitlines())] == names[:4]
    for name, title in (("case/blurred", "Could not be judged"), ("case/bad.jpg", "Could not be read")):
        get_row(page, name).locator(".fw-row-open").click()
        expect(page.get_by_role("heading", name=title)).to_be_visible()
        assert "%" not in page.locator("#result").inner_text() + get_row(page, name).inner_text()


def test_files_with_one_name_get_distinct_labels_and_stay_text(page):
    name = '"><img src=x>${1}{{2}}.jpg'
    files = [{"name": name, "mimeType": "image/jpeg", "buffer": content} for content in (b"first", b"second")]
    page.locator("#file-input").set_input_files(files)
    expect(page.locator("#scan-counts")).to_have_text("2 files: 2 failed")
    assert sorted(page.locator(".fw-row-name").all_inner_texts()) == [name.replace(".jpg", " (2).jpg"), name]
    expect(page.locator(".fw-verdict .fw-name")).to_contain_text(name.removesuffix(".jpg"))
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_too_many_files_and_bad_enrolment_get_plain_errors(page):
    files = [{"name": f"{index}.jpg", "mimeType": "image/jpeg", "buffer": b"x"} for index in range(201)]
    page.locator("#file-input").set_input_files(files)
    expect(page.get_by_text("That is 201 files. The limit is 200 at a time, so none were added.")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)
    page.get_by_text("Compare with people you know").click()
    for name, paths, message in [
        (" ", [ASTRONAUT], "Type the person's name first."),
        ("A", [], "Choose at least one photo or video of this person."),
        ("A", [ASTRONAUT, ADMIRAL], "say so with the box above."),
        ("A" * 101, [ASTRONAUT], "That name is too long"),
    ]:
        enrol_person(page, name, *paths)
        expect(page.get_by_text(message).first).to_be_visible()


def test_group_photo_boxes_lie_on_faces_and_link_to_cards(page, detector, group_photo):
    scan_file(page, group_photo)
    wait_for_evidence(page)
    photo = page.locator(".fw-photo img").bounding_box()
    for box, face in zip(page.locator(".fw-box").all(), detector.scan(group_photo).faces, strict=True):
        x, y, width, height = box.bounding_box().values()
        scaled = [length * 1024 / photo["width"] for length in (x - photo["x"], y - photo["y"], width, height)]
        assert scaled == pytest.approx(face.box, abs=4)
    page.set_viewport_size(PHONE)
    number = page.locator(".fw-face").last.get_attribute("id").removeprefix("face-")
    page.locator(f"#box-{number}").click()
    expect(page.locator(f"#face-{number} summary")).to_be_in_viewport()
    expect(page.locator(f"#box-{number}")).not_to_be_in_viewport()
    page.locator(f"#face-{number}").get_by_role("link", name="Show in the photo").click()
    expect(page.locator(f"#box-{number}")).to_be_in_viewport()
    expect(page.locator(f"#box-{number}")).to_be_focused()


def test_video_clip_is_a_labelled_step_and_report_waits_for_it(page, video, monkeypatch):
    released, encode = threading.Event(), html.encode_annotated_video
    monkeypatch.setattr(html, "encode_annotated_video", lambda *arguments: released.wait(60) and encode(*arguments))
    scan_file(page, video)
    expect(page.get_by_text("Making the clip")).to_be_in_viewport()
    expect(page.locator(".fw-verdict h2")).to_be_in_viewport()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save report").click()
        expect(page.get_by_role("button", name="Preparing")).to_be_visible()
        released.set()
    report = download.value.path().read_text("utf-8")
    assert "data:video/mp4" in report and hashlib.sha256(video.read_bytes()).hexdigest() in report
    expect(page.locator("video")).to_have_js_property("videoWidth", 512)
    expect(page.get_by_role("img", name="Keyframe of shot")).to_have_count(2)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save keyframe 2").click()
    assert Image.open(download.value.path()).size == (512, 400)


def test_timeline_click_seeks_inside_and_outside_the_clip(page, tmp_path):
    face = read_image(ASTRONAUT)[20:220, 130:330]
    scan_file(page, write_video(tmp_path / "long.mp4", [face] * 5, times=[0, 25_000, 50_000, 75_000, 99_000]))
    wait_for_evidence(page)
    slider = page.get_by_role("slider").first
    duration, width = float(slider.get_attribute("max")), slider.bounding_box()["width"]
    for fraction in (0.1, 0.15, 0.9):
        slider.click(position={"x": fraction * width, "y": 40})
        page.wait_for_function(
            """time => {
                const video = document.querySelector("video");
                return video?.readyState > 1 && Math.abs(Number(video.dataset.start) + video.currentTime - time) < 0.5;
            }""",
            arg=fraction * duration,
        )


def test_enrolling_claiming_and_removing_update_the_open_result(page, open_page, detector):
    scan_file(page, ASTRONAUT)
    page.get_by_text("Compare with people you know").click()
    enrol_person(page, "<i>Person A", ASTRONAUT)
    expect(page.locator(".fw-references")).to_contain_text("<i>Person A")
    expect(page.locator(".fw-references img")).to_have_count(3)
    enrol_person(page, "Person B", ADMIRAL)
    expect(page.locator("#enrolled li")).to_have_count(2)
    assert "Person A" not in open_page().content()

    claim = page.get_by_label("Who is it claimed to be?")
    claim.select_option("Person B")
    expect(page.locator(".fw-references")).to_contain_text("Person B")
    expect(page.get_by_role("heading", name="Is this the claimed person?")).to_be_visible()
    expect(page.locator(".fw-row-note")).to_contain_text("claimed")
    expect(page.locator("#viewer")).not_to_contain_text("Person A")
    page.get_by_role("button", name="Remove Person B").click()
    expect(page.locator(".fw-references")).to_contain_text("<i>Person A")
    expect(claim).to_have_value("")
    page.get_by_role("button", name="Remove <i>Person A").click()
    expect(page.locator(".fw-references")).to_have_count(0)
    wait_for_evidence(page)
    assert "Person A" not in page.locator("#viewer").inner_text() + page.locator("#scans").inner_text()


def test_stopped_comparison_update_keeps_verdict_and_offers_to_scan_again(page, scan_gate):
    scan_gate.release()
    scan_file(page, scan_gate.path)
    title = page.locator(".fw-verdict h2").inner_text()
    scan_gate.hold()
    page.get_by_text("Compare with people you know").click()
    enrol_person(page, "Person A", ADMIRAL)
    expect(page.get_by_role("heading", name="Updating the comparison")).to_be_visible()
    page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.get_by_text("this result was not updated")).to_be_visible()
    expect(page.locator(".fw-verdict h2")).to_have_text(title)
    scan_gate.release()
    page.get_by_role("button", name="Scan again").click()
    expect(page.locator(".fw-references")).to_contain_text("Person A")


def test_provenance_is_a_separate_section_and_stays_text(page, tmp_path):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("parameters", "<img src=x> portrait\nSteps: 20, Sampler: Euler, CFG scale: 7, Seed: 1")
    Image.open(ASTRONAUT).save(tmp_path / "generated.png", pnginfo=metadata)
    scan_file(page, tmp_path / "generated.png")
    expect(page.locator(".fw-verdict").get_by_text("metadata says that AI made or edited it (")).to_be_in_viewport()
    section = page.locator("[data-part=provenance]")
    expect(section.get_by_text("<img src=x> portrait")).to_be_visible()
    expect(section.get_by_text("its absence means nothing")).to_be_visible()
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_leaving_the_page_stops_its_scans_and_deletes_its_uploads(page, scan_gate):
    scan_file(page, ASTRONAUT)
    add_files(page, scan_gate.path)
    expect(page.get_by_role("heading", name="Scanning 40%")).to_be_visible()
    assert [path.exists() for path in scan_gate.calls] == [True, True]
    page.goto("about:blank")
    wait_until(lambda: not any(path.exists() for path in scan_gate.calls))


def test_expired_session_is_explained_and_can_be_scanned_again(page, scan_gate, monkeypatch):
    scan_file(page, ASTRONAUT)
    wait_for_evidence(page)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "RETENTION_SECONDS", 0)
        wait_until(lambda: not scan_gate.calls[0].exists())
        page.wait_for_timeout(500)  # two cleanup intervals, so that the session expires as well
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.get_by_role("heading", name="Deleted from the server")).to_be_visible()
    page.get_by_role("button", name="Scan again").click()
    expect(page.locator(".fw-heat")).to_be_visible()


def test_phone_scrolls_to_result_without_small_text_or_overflow(page, video):
    page.set_viewport_size(PHONE)
    assert page.evaluate(LIST_SMALL_TEXT) == []
    for path in (ALTERED, video):
        page.evaluate("scrollTo(0, 0)")
        scan_file(page, path)
        wait_for_evidence(page)
        expect(page.locator(".fw-verdict h2")).to_be_in_viewport(ratio=1)
        expect(page.locator(".fw-zones")).to_be_in_viewport(ratio=1)
        assert page.evaluate(LIST_SMALL_TEXT) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_axe_finds_nothing_serious(page, live_server, video, group_photo, scan_gate, theme):
    page.goto(f"{live_server.url}?__theme={theme}")
    page.wait_for_selector("[data-ready]")
    expect(page.locator(".fw-app")).to_have_css("color-scheme", theme)
    page.get_by_text("Compare with people you know").click()
    enrol_person(page, "Person A", ADMIRAL)
    expect(page.locator("#enrolled")).to_be_visible()
    assert list_serious_violations(page) == []
    add_files(page, scan_gate.path)
    expect(page.get_by_role("heading", name="Scanning 40%")).to_be_visible()
    assert list_serious_violations(page) == []
    for path in (group_photo, video):
        scan_file(page, path)
        wait_for_evidence(page)
        assert list_serious_violations(page) == []


def test_every_job_works_by_keyboard_alone(page, video, scan_gate):
    def press_enter_on(locator):
        tab_to(page, locator)
        page.keyboard.press("Enter")

    def choose_file(locator, path):
        with page.expect_file_chooser() as chooser:
            press_enter_on(locator)
        chooser.value.set_files(path)

    press_enter_on(page.get_by_role("button", name="altered for this demo"))
    choose_file(page.get_by_role("button", name="Choose files"), scan_gate.path)
    press_enter_on(page.get_by_role("button", name="Stop long.slow"))
    expect(page.get_by_role("heading", name="Stopped")).to_be_visible()
    expect(page.get_by_role("button", name="Remove long.slow")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".fw-row")).to_have_count(1)

    press_enter_on(page.locator("#people summary"))
    tab_to(page, page.get_by_label("Name", exact=True))
    page.keyboard.type("Person A")
    choose_file(page.get_by_label("Genuine photos or videos"), ASTRONAUT)
    press_enter_on(page.get_by_role("button", name="Enrol", exact=True))
    expect(page.locator("#enrolled")).to_be_visible()
    tab_to(page, page.get_by_label("Who is it claimed to be?"))
    page.keyboard.press("ArrowDown")
    expect(page.locator(".fw-references")).to_contain_text("Person A")
    press_enter_on(page.get_by_role("button", name="Remove Person A"))
    expect(page.locator("#enrolled")).to_be_hidden()

    choose_file(page.get_by_role("button", name="Choose files"), video)
    expect(page.locator("video")).to_be_visible()
    with page.expect_download():
        press_enter_on(page.get_by_role("button", name="Save report"))
    tab_to(page, page.get_by_role("slider").first)
    page.keyboard.press("Home")
    page.keyboard.press("PageUp")
    page.wait_for_function("Math.abs(document.querySelector('video').currentTime - 0.4) < 0.01")
    with page.expect_download():
        press_enter_on(page.get_by_role("link", name="CSV"))
    press_enter_on(get_row(page, ALTERED.name).locator(".fw-row-open"))
    expect(page.locator(".fw-verdict .fw-name")).to_have_text(ALTERED.name)


def test_report_opens_with_statement_and_prints_without_controls(page, detector, video, tmp_path):
    page.set_content(html.Report(detector.examine(video), detector).render_document())
    expect(page.locator("#statement")).to_be_in_viewport(ratio=1)
    expect(page.locator("video")).to_have_js_property("videoWidth", 512)
    assert list_serious_violations(page) == []
    page.locator("summary").first.click()  # a collapsed card is still printed
    pages = [pdf_page.extract_text() for pdf_page in PdfReader(BytesIO(page.pdf(format="A4"))).pages]
    assert "an automated detector" in " ".join(pages[0].split()) and "probability of forgery" in pages[0]
    assert all(len(text) > 100 for text in pages) and "".join(pages).count("What raised the score?") == 2
    page.emulate_media(media="print")
    expect(page.locator("video")).to_be_hidden()
    expect(page.get_by_role("img", name="The most suspect frame")).to_be_visible()
