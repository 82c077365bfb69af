"""The demo on tiny networks, and what its model and pictures give offline."""

import json
import os
import re

import psutil
import pytest
import tiny_sdxl
from live import free_endpoint, free_port, invoke, started
from playwright.sync_api import expect
from tiny_targets import VISION, tiny_dinov2
from wire import browser_page, eventually

from cogstream.tools.demo import prepared

pytestmark = pytest.mark.filterwarnings(f"ignore:{tiny_sdxl.SCHEDULER_WARNING}")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    backbone, generator = str(tiny_dinov2(folder / "backbone")), tiny_sdxl.save(folder, VISION["hidden_size"])
    return folder, backbone, generator, prepared(backbone, folder / "cogstream")


def test_the_demo_shows_answers_and_pictures_in_a_browser_and_leaves_no_process(tiny):
    (folder, backbone, generator, _), port = tiny, free_port()
    options = "--no-browser", "--port", port, "--bind", free_endpoint(), "--generate", "--backbone", backbone
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    with started("demo", *options, *generator.options, env=environment) as demo, browser_page() as page:
        eventually(lambda: "Dashboard: http" in demo.log())
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#accuracy")).to_contain_text(re.compile("Simulated accuracy.*chance 3.1%"))
        expect(page.locator("#seen-note")).not_to_have_text(page.locator("#seen-note").inner_text())
        expect(page.locator("#seen img")).to_be_visible()
        expect(page.locator(".generated > img")).to_have_js_property("naturalWidth", tiny_sdxl.SIZE)
        children = psutil.Process(demo.pid).children(recursive=True)
        demo.terminate()
        assert demo.wait(20) == 0 and "SIMULATED PARTICIPANT" in demo.log()
    assert len(children) == 4 and not psutil.wait_procs(children, timeout=10)[1]


def test_evaluate_shows_and_scores_a_picture_for_every_stimulus(tiny, tmp_path):
    _, _, generator, kept = tiny
    test = kept / "model.safetensors", kept / "sub-01", "--gallery", kept / "test-stimuli.safetensors"
    pictures = "--pictures", tmp_path / "made", "--images", kept / "pictures", "--networks", tmp_path, "--steps", 1
    result = json.loads(
        invoke("evaluate", *test, *pictures, *generator.options, "--json", "--report", tmp_path / "r.html")
    )
    assert len(list((tmp_path / "made").glob("stimulus-*.png"))) == 32 and (tmp_path / "made/all.png").exists()
    assert -1 <= result["pictures"]["PixCorr"] <= 1 and "not scored" in result["pictures"]["CLIP"]
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.count('class="pair"') == 32 and 'alt="Maps on the stimuli"' in page


def test_decode_writes_a_picture_for_each_trial(tiny, tmp_path):
    _, _, generator, kept = tiny
    options = "--events", "7", "--pictures", tmp_path, "--steps", 1, *generator.options
    lines = invoke("decode", kept / "model.safetensors", kept / "sub-01", *options).splitlines()
    assert len(lines) == 16 and sorted(path.name for path in tmp_path.iterdir()) == [
        f"trial-{k:05}.png" for k in range(8)
    ]
