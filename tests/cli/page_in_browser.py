"""report.html as people use it, in headless Chromium. `make test-page` runs this."""

import json
import shutil
from pathlib import Path
from urllib.parse import urlencode

import pytest
from conftest import linear
from documents import HOSTILE, UNRULY, spoil, with_results
from selenium import webdriver
from selenium.webdriver import Keys

# The lowest WCAG contrast of any text, against the nearest background behind it.
LEAST_CONTRAST = """
const pen = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
const luminance = (layers) => {
  for (const colour of layers) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
  const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((x) => x / 255)
    .map((x) => (x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4));
  return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
};
const behind = (e) => (e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : []);
const hasText = (e) => [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim());
return Math.min(...[...document.querySelectorAll("body *")]
  .filter((e) => e.offsetParent && hasText(e))
  .map((e) => luminance(behind(e)) / luminance([getComputedStyle(e).color]))
  .map((ratio) => Math.max(ratio, 1 / ratio)));
"""


class Browser(webdriver.Chrome):
    def show(self, folder, fragment=""):
        self.get("about:blank")
        self.get(f"{(folder / 'report.html').as_uri()}#{fragment}")

    def all(self, selector):
        return self.find_elements("css selector", selector)

    def text(self, selector):
        return "\n".join(element.text for element in self.all(selector))

    def press(self, *keys):
        webdriver.ActionChains(self).send_keys(*keys).perform()
        return self.switch_to.active_element


@pytest.fixture(scope="module")
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # Root, as in most containers, cannot have the sandbox. Only our own files are opened.
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1400,1000"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    with Browser(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.get_log("browser") == []  # No exception, and nothing that the policy blocked.


@pytest.fixture(scope="module")
def latest(shared_project):
    """The reports of a run on cpu and sim, with each way of failing."""
    project = shared_project
    both = ["--device", "cpu", "--device", "sim", "--shrink-seconds", "0"]
    now = {
        "fine": "sound_float64",
        "lossy": "tf32",
        "sloppy": "sound_sequential",
        "noisy": "warns_once",
    }
    project.write(*(linear(name, "sound" if name == "noisy" else "sound_float64") for name in now))
    project.run(*both)
    project("accept")
    project.write(*(linear(name, kernel) for name, kernel in now.items()))
    project.run(*both)
    return project.folder / "reports/latest"


def doctored(project, latest, change):
    document = change(json.loads((latest / "results.json").read_text()))
    (project.folder / "results.json").write_text(json.dumps(document))
    project("report", "results.json", "--out", "out")
    return project.folder / "out"


def test_it_opens_on_the_worst_case_with_all_that_is_known_of_it(browser, latest):
    browser.show(latest)
    assert "Failed" in browser.text("h1")
    detail = browser.text("#detail")
    for words in ("linear/lossy", "cause", "tf32", "In the baseline", "0 transfers", "--filter"):
        assert words in detail
    assert "× the limit" in browser.text("#budget")  # noqa: RUF001
    assert len(browser.all("#histogram .bin")) == 20
    assert len(browser.all("#map .cells rect")) == 16 * 40
    assert "same bits as\nsim" in detail
    assert browser.text("#agreement tbody .number").split() == ["4", "0", "0"]
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_statuses_differ_in_words_and_the_filters_select_them(browser, latest):
    browser.show(latest)
    assert {cell.text for cell in browser.all(".cell")} == {
        "✕ wrong",
        "▼ less accurate",
        "◆ behaviour",
    }
    browser.all("#statuses .pass")[0].click()
    assert browser.text(".case th").startswith("fine/")
    assert browser.text("#shown").startswith("2 of 8 results")
    browser.all("#statuses .pass")[0].click()
    browser.all("#search")[0].send_keys("WARNS sim")
    assert browser.text("#shown").startswith("1 of 8 results")
    assert "slow path" in browser.text("#detail")


def test_the_keyboard_reaches_every_case_and_the_address_keeps_it(browser, latest):
    browser.show(latest)
    assert browser.press("/").get_attribute("id") == "search"
    stops = len(browser.all("#statuses button")) + 2
    assert browser.press(Keys.TAB * stops).text == "✕ wrong"
    assert browser.press(Keys.DOWN, Keys.RIGHT).text == "▼ less accurate"
    assert browser.press(Keys.ENTER).get_attribute("id") == "detail"
    assert browser.press(Keys.TAB).text == "Copy"
    assert browser.press(Keys.ESCAPE).text == "▼ less accurate"
    assert browser.press(Keys.DOWN, Keys.DOWN, Keys.ENTER, Keys.DOWN).text == "✓ pass"
    browser.refresh()
    assert "on sim" in browser.text("#detail .title")
    assert "linear/sloppy" in browser.text("#detail .title")


def test_it_is_legible_in_light_and_dark_and_fits_a_phone(browser, latest):
    backgrounds = set()
    for scheme in ("light", "dark"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        browser.show(latest)
        assert browser.execute_script(LEAST_CONTRAST) >= 4.5
        backgrounds.add(browser.all("body")[0].value_of_css_property("background-color"))
    assert len(backgrounds) == 2
    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_text_from_a_run_stays_text(browser, latest, project):
    browser.show(doctored(project, latest, lambda d: spoil(d, UNRULY)), urlencode({"case": UNRULY}))
    for place in ("#detail h2", "#problems", "#devices", "#matrix", "header"):
        assert HOSTILE in browser.text(place)
    assert browser.execute_script("return window.ran") is None
    assert browser.all("img") == []


def test_other_bits_and_undecided_elements_are_shown(browser, latest, project):
    def change(document):
        document["results"][0]["measured"]["bits"] = "0" * 16
        document["results"][0].update(undecided=3, status="bits_changed")
        return document

    browser.show(doctored(project, latest, change))
    assert browser.text("#agreement tbody .number").split() == ["3", "1", "0"]
    browser.all("#disagree")[0].click()
    assert browser.text(".cell") == "≠ bits changed\n✓ pass"
    assert "other bits than\nsim" in browser.text("#detail")
    assert "undecided\n3 elements" in browser.text("#detail")


def test_benchmarks_show_their_ratios(browser, latest, project):
    browser.show(latest)
    assert browser.text("#benchmarks") == ""
    project("bench", "--op", "capture_copy", "--seconds", "0.5", "--out", "bench")
    bench = json.loads((project.folder / "bench/bench.json").read_text())
    browser.show(doctored(project, latest, lambda document: document | {"benchmarks": [bench]}))
    ratio = bench["results"][0]["timing"]["peers"][0]["ratio"]["value"]
    assert f"{ratio:.2f}" in browser.text("#benchmarks")


def test_ten_thousand_results_put_only_a_few_rows_in_the_document(browser, latest, project):
    changes = [{"op": f"op{i % 16}", "status": "wrong"} for i in range(10_000)]
    browser.show(doctored(project, latest, lambda document: with_results(document, changes)))
    assert browser.text("#shown").startswith("10,000 of 10,000")
    assert len(browser.all(".case")) < 100
    browser.all("#search")[0].send_keys("linear/9999")
    assert browser.text("#detail h2") == "linear/9999"


def test_a_diagnosis_shows_the_model_in_order_and_marks_its_culprit(browser, project):
    (project.folder / "script.py").write_text(
        f"import sys; sys.path.append({str(Path(__file__).parents[1] / 'diagnosis')!r})\n"
        "from small_models import *\n"
        "overflowing()(tokens())"
    )
    assert project("diagnose", "--out", "page", "script.py").code == 1
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        browser.get((project.folder / "page/diagnosis.html").as_uri())
        assert browser.execute_script(LEAST_CONTRAST) >= 4.5
    assert "Precision" in browser.text("h1") and "keep_in_float32" in browser.text("#summary")
    modules = browser.text("#calls tbody th").split()
    assert modules.index("embed") < modules.index("layers.0.mlp.up") < modules.index("head")
    assert len(browser.all("#values rect.past")) == 1 and not browser.all("#shares rect.past")
    table = browser.all("#calls")[0]
    assert table.size["width"] <= table.find_element("xpath", "..").size["width"]
    browser.all("#values .culprit path")[0].click()
    assert "layers.1.mlp.down" in browser.text(":target")
    assert "overflows in float16" in browser.text(":target")
