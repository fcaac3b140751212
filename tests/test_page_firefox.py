"""Upload, playback and saving in a stock Firefox, which Playwright cannot drive."""

import shutil

import pytest
from helpers import ALTERED, wait_until, write_video
from marionette_driver.marionette import Marionette

from facewitness.media import read_image
from facewitness.report.messages import TITLES

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")


@pytest.mark.skipif(FIREFOX is None, reason="Firefox is not installed")
def test_video_uploads_plays_seeks_and_saves(live_server, detector, tmp_path):
    video = write_video(tmp_path / "clip.mp4", [read_image(ALTERED)] * 4, rate=1)
    preferences = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
        "media.autoplay.default": 0,
        "network.dns.disabled": True,
    }
    log = str(tmp_path / "firefox.log")
    firefox = Marionette(bin=FIREFOX, port=0, headless=True, prefs=preferences, gecko_log=log, workspace=str(tmp_path))
    try:
        firefox.start_session({"strictFileInteractability": False})  # the file input is hidden
        firefox.timeout.implicit = 60
        firefox.navigate(live_server.url)
        firefox.find_element("css selector", "[data-ready] #file-input").send_keys(str(video))
        assert firefox.find_element("css selector", ".fw-verdict h2").text == TITLES[detector.scan(video).verdict]

        player = firefox.find_element("css selector", "video")
        assert wait_until(lambda: player.get_property("videoWidth")) == 512
        firefox.find_element("css selector", ".fw-seek").click()  # its centre
        wait_until(lambda: player.get_property("currentTime") == pytest.approx(2, abs=0.1))
        firefox.execute_script("arguments[0].play()", [player])
        wait_until(lambda: player.get_property("ended"))

        firefox.find_element("id", "save-report").click()
        report = tmp_path / "clip.mp4.report.html"
        wait_until(lambda: report.exists() and "</html>" in report.read_text("utf-8"))
        assert "data:video/mp4" in report.read_text("utf-8")
    finally:
        firefox.cleanup()
