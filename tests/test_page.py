"""report.html, in a real Chromium."""

import os
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from orchestrator import workflows
from orchestrator.evaluate import result_files
from orchestrator.report import margins
from tests import histories, sample_modules, sample_results
from tests.sample_results import FORMULA, NEON, SCRIPT, SME2

# Chromium calls home unless told not to.
QUIET = ["--disable-quic", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM") or "chromium")
    assert program, "Chromium is missing. `make test` installs it, or CHROMIUM can name it."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Alone in a folder, as when it has been sent to someone."""
    out = tmp_path_factory.mktemp("out")
    result_files.save_results(sample_results.varied(out))
    return (out / "report.html").rename(tmp_path_factory.mktemp("sent") / "report.html").as_uri()


@pytest.fixture(scope="module")
def attributed(tmp_path_factory):
    """A report with modules: where it was written, sent on alone, and made with its source."""
    out = tmp_path_factory.mktemp("ünï code #1")
    results = sample_modules.attributed(out)
    found = {}
    for name in ("with source", "sent"):
        result_files.save_results(results, with_source=name == "with source")
        found[name] = shutil.copy(out / "report.html", tmp_path_factory.mktemp("sent") / "report.html").as_uri()
    return found | {"in place": (out / "report.html").as_uri(), "script": (out / margins.SCRIPT).as_uri()}


@pytest.fixture
def visit(browser, report):
    """Every visit must ask for the page alone, or for what it `may_load`, and raise no error."""
    pages, requests, complaints, allowed = [], [], [], set()

    def opened(address=report, may_load=(), **options):
        allowed.update([address, *may_load])
        pages.append(page := browser.new_page(offline=True, **options))
        page.set_default_timeout(20_000)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(address)
        return page

    yield opened
    for page in pages:
        page.close()
    assert (set(requests), complaints) == (allowed, [])


def unfolded(page):
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    return page


def column(table, number):
    return [text.strip() for text in table.locator(f"tbody td:nth-child({number})").all_inner_texts()]


def test_names_reasons_and_logs_stay_text(visit):
    page = unfolded(visit())
    assert page.evaluate("window.ran") is None
    assert (page.locator("script").count(), page.locator("img, pre *").count()) == (1, 0)
    assert SCRIPT in page.inner_text("#matrix") and FORMULA in page.inner_text("#operators-1 .operators")
    assert "<script>window.ran=1</script> \\x1b[2J" in page.inner_text("#failures")
    assert page.inner_text("#failures pre").endswith("</pre><b>the last line")


def test_operators_sort_by_number_and_by_name_with_blanks_last(visit):
    table = unfolded(visit()).locator("#operators-0 .operators")
    assert column(table, 5) == ["200.000", "91.000", "9.000"]
    table.get_by_role("button", name="off").click()
    assert column(table, 4) == ["1,200.000", "100.000", "-"]
    table.get_by_role("button", name="off").press("Enter")
    assert column(table, 4) == ["100.000", "1,200.000", "-"]
    assert table.locator("[aria-sort=ascending]").all_inner_texts() == ["off"]
    table.get_by_role("button", name="Operator").click()
    assert [name.split()[0] for name in column(table, 2)] == ["Convolution", "Pack", "Softmax"]


def test_every_cell_is_shown_with_what_kind_of_figure_it_has(visit):
    page = visit(java_script_enabled=False)
    tiles = [" ".join(text.split()) for text in page.locator(".tile").all_inner_texts()]
    assert len(tiles) == 11
    for ending in (
        "passed 300.000 measured ms",
        "passed 1,000 emulated instructions, cached [1]",
        "passed 4,321 estimated cycles",
        "passed kernel trace, not timed",
        "passed the runner gave no timings",
        "failed no cost",
    ):
        assert any(tile.endswith(ending) for tile in tiles), ending
    assert page.inner_text("#matrix .note") == f"[1] {SCRIPT}"
    assert re.findall(r"\w+ latency", page.text_content("body")) == ["not latency"]
    assert "Convolution 67%, Other 30%, Data Movement 3%" in page.inner_text("#study-0")


def test_a_skipped_cell_is_explained_beside_its_tile_and_is_no_failure(visit):
    page = visit()
    assert page.inner_text("#matrix .why-skipped") == "Skipped in mac: this is no Mac"
    assert "this is no Mac" not in page.inner_text("#failures")


def test_charts_are_drawn_to_scale(visit):
    page = unfolded(visit())

    def boxes(selector):
        return [each.bounding_box() for each in page.locator(selector).all()]

    one, (better, worse) = boxes(".rule.one")[0]["x"], [box["x"] + box["width"] / 2 for box in boxes(".point")]
    (band,) = boxes(".interval")
    assert worse < one < band["x"] < better < band["x"] + band["width"]
    before, after = boxes("#study-0 .stack [data-category=Convolution]")
    assert before["width"] / after["width"] == pytest.approx(6, rel=0.01)
    slow, fast = boxes("#operators-0 .histogram .median")
    assert fast["x"] < slow["x"] and len(boxes("#operators-0 .process")) == 10


def test_a_historys_page_draws_each_series_to_scale_and_keeps_names_as_text(browser, tmp_path):
    manifest = histories.folder_project(tmp_path / "project")
    runs = [[histories.measured({"body": cost}, model=SCRIPT)] for cost in (100, 150, 200, 200)]
    ids = histories.write_history(tmp_path / "home", manifest, runs)
    page = browser.new_page(offline=True, viewport={"width": 380, "height": 800})
    page.goto(f"file://{workflows.history(manifest, out=tmp_path / 'page').page}")
    plot = page.locator(".trend").first
    heights = [dot.bounding_box()["y"] for dot in plot.locator(".dot").all()]
    assert heights[0] > heights[2] == heights[3] and heights[1] == pytest.approx(sum(heights[:3:2]) / 2, abs=1)
    assert plot.locator(".step.worse").all_inner_texts() == ["+50.0%", "+33.3%"]
    assert SCRIPT in page.locator("h3").inner_text() and not page.locator("script, img").count()
    assert f"orchestrator diff {ids[1]} {ids[2]}" in page.locator("#steps").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.close()


def test_kernel_traces_show_which_side_chose_each_kernel(visit):
    table = visit().locator("#traces table")
    chosen = dict(zip(column(table, 3), zip(column(table, 1), column(table, 2), strict=True), strict=True))
    assert chosen == {NEON: ("yes", "-"), f"{SME2} SME2": ("-", "yes"), SCRIPT: ("-", "yes")}


def test_a_cells_tile_leads_to_what_its_number_came_from(visit):
    page = visit()
    page.locator(".tile").nth(1).click()
    text = page.inner_text("#cell-1")
    for fact in ("Pixel 11", "soc: G6", "31.5 to 38 °C", "from source, not sealed", "ndk r28c", "kernels/add.cpp"):
        assert fact in text
    assert "ab" * 32 in text and "101 inferences in 5 processes" in text


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("with_modules", [False, True])
def test_text_is_legible_in_light_and_dark(visit, report, attributed, with_modules, scheme):
    def luminance(colour):
        channels = [int(each) / 255 for each in re.findall(r"\d+", colour)[:3]]
        linear = [each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels]
        return sum(weight * each for weight, each in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    pairs = (
        unfolded(visit(attributed["with source"] if with_modules else report, color_scheme=scheme))
        .locator("body, body *")
        .evaluate_all(
            """all => all.filter(each => each.innerText?.trim()).map(each => {
            let behind = each;
            while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
            return [getComputedStyle(each).color, getComputedStyle(behind).backgroundColor];
        })"""
        )
    )
    assert pairs
    for pair in set(map(tuple, pairs)):
        ink, paper = (luminance(each) + 0.05 for each in pair)
        assert (ink / paper if scheme == "dark" else paper / ink) >= 4.5, pair


def test_a_narrow_screen_never_scrolls_sideways(visit):
    page = unfolded(visit(viewport={"width": 320, "height": 640}))
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert min(each.bounding_box()["width"] for each in page.locator(".plot, .stack, .histogram").all()) > 200


def boxes(page, label):
    """On each side."""
    return page.locator(".icicle:visible .box", has_text=re.compile(rf"^{re.escape(label)} "))


def widths(page, label):
    """As parts of the whole chart."""
    whole = page.locator(".icicle:visible").bounding_box()["width"]
    return [round(box.bounding_box()["width"] / whole, 2) for box in boxes(page, label).all() if box.is_visible()]


def test_the_answer_comes_first_and_the_operators_last(visit, attributed):
    page = visit(attributed["sent"])
    sections = page.locator("section").evaluate_all("all => all.map(each => each.id)")
    assert (sections[:3], sections[-1]) == (["answer", "matrix", "costs"], "operators")
    page.get_by_role("link", name="Every operator").click()
    rows = " ".join(page.inner_text("#operators-0 .operators").split())
    for said in ("added for conv2d", "one of add, mul", "one of these: head.add at net.py:13; head.mul", "16,384"):
        assert said in rows


def test_a_rows_work_is_in_view_beside_its_cost(visit, attributed):
    page = unfolded(visit(attributed["sent"], viewport={"width": 1200, "height": 800}))
    last = page.locator("#operators-0 .operators th").last
    box = last.bounding_box()
    assert last.inner_text() == "Bytes" and box["x"] + box["width"] < 1200 - 40


def test_both_sides_of_the_icicle_are_to_scale_and_zoom_together(visit, attributed):
    page = visit(attributed["sent"])
    assert widths(page, "fc1") == [0.82, 0.53]
    boxes(page, "blocks.* (4 layers)").first.click()
    assert (widths(page, "fc1"), widths(page, "(overhead)")) == ([0.84, 0.57], [])
    assert page.inner_text(".icicle:visible output").startswith("blocks.*: 7,600 → 2,800 emulated instructions, 2.71x")
    boxes(page, "on").click()
    assert widths(page, "fc1") == [0.82, 0.53]
    page.get_by_label("Fold repeated layers").uncheck()
    assert widths(page, "fc1") == [0.21] * 4 + [0.13] * 4


def test_the_icicle_is_usable_by_keyboard(visit, attributed):
    page = visit(attributed["sent"])
    page.get_by_label("Fold repeated layers").focus()
    for key in ("Tab", "Tab", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert page.locator(":focus").inner_text() == "fc2 27%" and widths(page, "fc2") == [1, 1]
    page.keyboard.press("Escape")
    assert widths(page, "fc2") == [0.11, 0.29]
    page.keyboard.press("Tab")
    assert page.locator(".icicle :focus").count() == 0


@pytest.mark.parametrize("copy", ["in place", "with source", "sent"])
def test_the_source_shows_beside_its_cost_unless_the_page_was_sent_on(visit, attributed, copy):
    page = visit(attributed[copy], may_load=[attributed["script"]] * (copy == "in place"))
    line = " ".join(page.locator(".listing .costly").nth(1).inner_text().split())
    text = "" if copy == "sent" else f"secret_sauce = self.fc1(x).relu() # </script>{SCRIPT}"
    assert line == f"6,400 1,600 53% 12 {text}linear"
    assert page.locator(".listing .context:visible").count() == (0 if copy == "sent" else 3)
    assert page.evaluate("window.ran") is None and page.locator("img").count() == 0


def test_modules_and_source_fit_a_phone(visit, attributed):
    page = unfolded(visit(attributed["with source"], viewport={"width": 320, "height": 640}))
    assert page.locator(".listing .scroll").evaluate("box => box.scrollWidth - box.clientWidth") == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert widths(page, "fc1") == [0.82, 0.53]
