import os
import re
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from pulseid.sim.cast import KNOWN, STRANGER
from tests.gateway.support import HOSTILE, TUNING, chirps, ok, pulse_csv, scene

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
# Unlike any emitter that another test leaves among the candidates.
VISITOR = replace(STRANGER, modes=(replace(STRANGER.modes[0], rf_hz=5555e6),))
PATIENCE_MS = 180_000
INKED = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.some((_, i) => i % 4 == 0 && Math.abs(data[i] - data[i + 2]) > 100);
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    assert chromium, "CI must install chromium"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def shell(browser, system):
    """The console before sign-in. A script error, a breach of the policy or a request to any
    other server fails the test.
    """
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on(
            "console", lambda line: re.search("Policy|Trusted", line.text) and faults.append(line)
        )
        page.on("request", lambda request: system.url in request.url or faults.append(request.url))
        page.goto(system.url)
        yield page
    assert faults == []


@pytest.fixture
def page(shell, system):
    shell.get_by_label("Token").fill(system.token)
    shell.get_by_role("button", name="Sign in").click()
    expect(shell.get_by_text("Connected", exact=True)).to_be_visible()
    return shell


def visit(page, title):
    page.get_by_role("navigation").get_by_role("link", name=title).click()
    expect(page.get_by_role("heading", name=title, level=1)).to_be_visible()


def upload(page, name, data):
    visit(page, "Identify a file")
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": data}
    page.locator("input[type=file]").set_input_files(file)


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def expect_ink(page, canvas):
    page.wait_for_function(INKED, arg=canvas.element_handle())


def test_a_wrong_token_is_refused_and_signing_out_forgets_the_right_one(shell, system):
    shell.get_by_label("Token").fill("wrong")
    shell.get_by_role("button", name="Sign in").click()
    expect(shell.get_by_role("alert")).to_contain_text("not one of this site's")
    shell.get_by_label("Token").fill(system.token)
    shell.keyboard.press("Enter")
    shell.get_by_role("button", name="Sign out").click()
    shell.reload()
    expect(shell.get_by_label("Token")).to_be_visible()


def test_upload_label_an_unknown_see_it_recognised_and_roll_back(page, api, other_weights, undoing):
    data = pulse_csv(scene(7, [KNOWN[0], VISITOR], 1.0)[0])
    upload(page, "scene.csv", data)
    expect(row(page, KNOWN[0].name)).to_have_count(1)
    expect(row(page, "unknown")).to_have_count(1)
    expect_ink(page, page.locator(".plot canvas"))

    visit(page, "Unknowns")
    candidate = row(page, re.compile(r"555[45]\."))
    candidate.get_by_role("textbox").fill(HOSTILE)
    candidate.get_by_role("button", name="Label").click()
    expect(page.get_by_role("status")).to_contain_text(f"Enrolled {HOSTILE}.")
    expect(candidate).to_have_count(0)
    upload(page, "scene.csv", data)
    expect(row(page, HOSTILE)).to_have_count(1)
    expect(row(page, "unknown")).to_have_count(0)

    version = ok(api.post("/v1/models", params={"note": HOSTILE}, content=other_weights))["version"]
    visit(page, "Models")
    row(page, f"v{version}").get_by_role("button", name="Promote").click()
    page.get_by_role("dialog").get_by_role("button", name="Promote").click()
    expect(page.get_by_role("status")).to_contain_text("Promoted.")
    upload(page, "scene.csv", data)
    expect(row(page, "unknown")).to_have_count(1)

    visit(page, "Models")
    page.get_by_role("button", name="Roll back").click()
    page.get_by_role("dialog").get_by_role("button", name="Roll back").click()
    expect(page.get_by_role("status")).to_contain_text("Rolled back.")
    expect(page.locator(".notice")).to_contain_text("held after a rollback")
    upload(page, "scene.csv", data)
    expect(row(page, KNOWN[0].name)).to_have_count(1)
    expect(row(page, HOSTILE)).to_have_count(1)

    for title in ("Live", "Trains", "Gallery"):
        visit(page, title)
        expect(row(page, HOSTILE).first).to_be_visible()
        expect(page.locator("main img")).to_have_count(0)


def test_a_recording_is_named_on_the_spot_and_shown_beside_its_examples(page, undoing):
    upload(page, "capture.cf32", chirps(0, -1).tobytes())
    expect(page.get_by_role("alert")).to_contain_text("sample-rate")
    page.get_by_label("Sample rate").fill(str(TUNING["sample_rate"]))
    page.get_by_label("Centre frequency").fill(str(TUNING["center_freq"]))
    page.get_by_role("button", name="Identify again").click()
    row(page, "unknown").get_by_role("textbox").fill("faller")
    page.keyboard.press("Enter")
    row(page, "faller").get_by_role("link").click()
    expect(page.get_by_role("heading", name="Enrolled as faller")).to_be_visible()
    for canvas in (page.locator(".plot canvas").first, page.locator(".heatmap").last):
        expect_ink(page, canvas)


def test_live_pulses_are_drawn_as_they_arrive(page, api):
    expect(page.get_by_text("Waiting for pulses")).to_be_visible()
    ok(api.post("/v1/pulses", params={"receiver": HOSTILE}, content=pulse_csv(scene(8)[0])))
    for emitter in KNOWN[:5]:
        expect(page.locator(".legend")).to_contain_text(emitter.name)
    expect_ink(page, page.locator(".plot canvas"))
    visit(page, "Edges")
    expect(row(page, HOSTILE)).to_contain_text("active")


def test_the_api_page_lists_every_route_and_an_export_downloads(page, api):
    visit(page, "API")
    paths = ok(api.get("/openapi.json"))["paths"]
    expect(page.locator("details")).to_have_count(sum(map(len, paths.values())))
    page.locator("summary", has_text="/v1/pulses").click()
    expect(page.locator("details[open]")).to_contain_text("toa_us,rf_mhz,pw_us")
    visit(page, "Trains")
    page.get_by_label("Site").fill("nowhere")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No trains")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Export JSON").click()
    assert download.value.path().read_text().strip() == "[]"


def test_a_lost_gateway_is_shown_and_the_page_recovers(page):
    page.context.set_offline(True)
    visit(page, "Gallery")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.context.set_offline(False)
    expect(row(page, KNOWN[0].name)).to_be_visible()
