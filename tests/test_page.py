"""report.html in a real browser."""

import contextlib
import math
import os
import re
import shutil
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from support import need
from support.index import FileServer
from support.summaries import MARKUP, stored, with_everything

from torchmatrix.analysis.insight_records import (
    Breakdown,
    Insights,
    PublishedRatio,
)
from torchmatrix.analysis.summarise import summarise
from torchmatrix.plan.rows import NO_GPU
from torchmatrix.records.store import Stored
from torchmatrix.report.axes import MAX_TICKS, Axis
from torchmatrix.report.files import in_format

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PHONE, DESKTOP = 320, 1100


def html_of(results):
    return in_format("html", summarise(results), results)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    need(program, "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=OFFLINE, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page from a file. It may ask for nothing else, and the browser may not complain."""
    file, seen = tmp_path / "report.html", []

    def opened(html, width=DESKTOP, scheme="light"):
        file.write_text(html, encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        return page

    with contextlib.closing(browser.new_page()) as page:
        page.on("request", lambda request: seen.append(request.url))
        page.on("console", lambda message: seen.append(message.text))
        yield opened
    assert set(seen) == {file.as_uri()}


def span(locator):
    """Its left and right edges, as the browser drew it."""
    return locator.evaluate("e => (b => [b.left, b.right])(e.getBoundingClientRect())")


def test_the_verdict_and_its_limits_come_first(show):
    summary, results = with_everything()
    page = show(in_format("html", summary, results))
    top = page.inner_text("header")
    assert page.inner_text("body").startswith("FAIL")
    assert page.inner_text("h1") == summary.conclusion
    assert "QUICK RUN" in top
    assert re.search(r"did not run\s+absent\n", top)
    assert "CUDA was not exercised" in top
    assert "The loader binds it." in top
    expected = {
        "failures": NO_GPU,
        "findings": "score changed from 0.9 to 0.5",
        "sweeps": "The winner never changes.",
        "speed": "slower",
        "parts": "2.000 [2.000, 2.000]",
        "operators": "mm",
        "time": "The loader binds it.",
        "published": "1.6",
        "rounds": "seconds",
        "losses": "step",
        "environments": "torch 2.0.0 -> 2.1.0",
        "notes": "torchmatrix explain -c",
    }
    assert page.eval_on_selector_all("section", "all => all.map(s => s.id)") == list(expected)
    for name, text in expected.items():
        assert text in page.inner_text(f"#{name}")
    assert page.locator("#parts .ratios .name").all_inner_texts() == ["conv", "conv"]


def test_a_plain_run_has_no_verdict_and_no_empty_section(show):
    page = show(html_of(stored({"old": 1, "new": 1})))
    assert not re.search("PASS|FAIL|INCONCLUSIVE|QUICK|unfinished", page.inner_text("body"))
    for name in ("failures", "findings", "parts", "operators", "sweeps", "published", "losses"):
        assert page.locator(f"#{name}").count() == 0


def test_intervals_lie_where_their_figures_say(show):
    page = show(html_of(stored({"old": 1, "twin": 1, "slow": 1.2, "fast": 0.8})))
    left, right = span(page.locator("#speed .ratios .band").first)
    twin, slow, fast = map(span, page.locator("#speed .ratios .interval").all())
    assert fast[1] < left < twin[0] < twin[1] < right < slow[0]
    for label, interval in (("0.8", fast), ("1", twin), ("1.2", slow)):
        tick = span(page.locator("#speed .scale").get_by_text(label, exact=True))
        assert interval[0] < sum(tick) / 2 < interval[1]


def test_each_verdict_on_speed_has_a_word_and_a_shape_of_its_own(show):
    results = stored({"old": 1, "twin": 1, "slow": 1.2, "fast": 0.8, "noisy": 1})
    for place, sample in enumerate(results.samples):
        if sample.environment == "noisy":
            results.samples[place] = sample.but(seconds=1.3 ** (-1) ** sample.round)
    page = show(html_of(results))
    words = page.locator("#speed .value b").all_inner_texts()
    assert words == ["baseline", "same", "slower", "faster", "unclear"]
    shapes = page.eval_on_selector_all(
        "#speed .ratios .mark",
        "all => all.map(m => m.innerHTML + (getComputedStyle(m).stroke != 'none'))",
    )
    assert len(set(shapes)) == 5


def test_a_huge_interval_is_cut_with_arrows_and_leaves_the_margin_visible(show):
    page = show(html_of(stored({"old": 1, "new": 1}, rounds=3, noise=8)))
    assert page.locator("#speed .mark.below, #speed .mark.above").count() == 2
    left, right = span(page.locator("#speed .ratios .band").first)
    assert right - left > 5


def test_a_loss_that_is_no_number_breaks_the_line_and_is_named(show):
    curves = {"old": [(1, 2), (2, 1), (3, 0.5)], "new": [(1, 2), (2, math.nan), (3, 1), (4, 0.5)]}
    page = show(html_of(stored({"old": 1, "new": 1}, curve=curves.get)))
    assert "This environment's loss is nan at step 2." in page.inner_text("#losses")
    assert page.get_attribute("#losses path.line:not(.base, .dots)", "d").count("M") == 2


CONTRASTS = """() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(c => c / 255)
    .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, n) => sum + c * [0.2126, 0.7152, 0.0722][n], 0.05);
  const behind = e => (c => c == "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : c)(
    getComputedStyle(e).backgroundColor);
  const ink = e => getComputedStyle(e)[e.tagName == "text" ? "fill" : "color"];
  return [light(behind(document.body)), [...document.querySelectorAll("body *")]
    .filter(e => [...e.childNodes].some(node => node.data?.trim()))
    .map(e => light(ink(e)) / light(behind(e)))];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_the_contrast_that_wcag_asks_for(show, scheme):
    page = show(in_format("html", *with_everything()), scheme=scheme)
    background, contrasts = page.evaluate(CONTRASTS)
    assert (background > 0.5) == (scheme == "light")
    assert min(max(ratio, 1 / ratio) for ratio in contrasts) >= 4.5


@pytest.mark.parametrize("text", ["", "W" * 120], ids=["short names", "long names"])
def test_nothing_is_wider_than_a_phone(show, text):
    page = show(in_format("html", *with_everything(text)), PHONE)
    rights = page.eval_on_selector_all("body *", "a => a.map(e => e.getBoundingClientRect().right)")
    assert max(rights) <= PHONE
    for width in (PHONE, 720, DESKTOP):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_users_text_stays_text_in_html(show):
    elements = "all => all.map(e => [e.tagName, ...e.getAttributeNames()].join())"
    plain = show(in_format("html", *with_everything("x"))).eval_on_selector_all("*", elements)
    page = show(in_format("html", *with_everything(f"{MARKUP}\u202e\x1b[31m")))
    assert page.eval_on_selector_all("*", elements) == plain
    assert MARKUP in page.title()
    for section in page.locator("header, section").all():
        assert MARKUP in section.inner_text()
    assert not re.search("[\u202e\x1b]", page.content())


def test_the_policy_would_stop_markup_that_got_through(browser, tmp_path):
    with (
        contextlib.closing(FileServer(tmp_path)) as server,
        contextlib.closing(browser.new_page()) as page,
    ):
        added = (
            f"<img src='{server.url}/a.png'><link rel=stylesheet href='{server.url}/a.css'>"
            "<script>document.title = 'ran'</script><style>h1 {display: none}</style></body>"
        )
        file = tmp_path / "report.html"
        file.write_text(html_of(stored({"old": 1})).replace("</body>", added), encoding="utf-8")
        page.goto(file.as_uri())
        assert page.title() != "ran"
        assert page.is_visible("h1")
        assert server.requests == []


def test_a_real_run_writes_the_page_and_report_makes_it_again(project, show):
    project.write(
        "train.py",
        f"""
        def steps(params, device):
            if params["fault"]:
                raise ValueError({MARKUP!r})
            yield
            for step in range(1, 20):
                yield {{"loss": 1 / step}}
        """,
    )
    rows = [
        {"name": name, "interpreter": sys.executable, "params": {"fault": name == "broken"}}
        for name in ("old", "new", "broken")
    ]
    project.matrix(environments=rows, workloads=[{"steps": "train.py"}], repeats=1, engine="venv")
    done = project.run("run", expect=4)
    html = (done.folder / "report.html").read_text(encoding="utf-8")
    page = show(html)
    assert page.inner_text("h1") == done.summary["conclusion"]
    assert f"ValueError: {MARKUP}" in page.inner_text("#failures")
    assert page.locator("#losses path.line").count() == 2
    assert str(project.path) not in html
    again = project.run("report", done.folder, "--format", "html").stdout
    assert again.replace(f"{done.folder}/", "") == html


@settings(max_examples=40)
@given(
    seconds=st.lists(st.floats(1e-8, 1e8), min_size=1, max_size=3),
    rounds=st.integers(0, 4),
    command=st.sampled_from(["run", "check"]),
    noise=st.sampled_from([0, 1e-12, 2]),
    curve=st.lists(st.tuples(st.integers(), st.floats()), max_size=5),
    odd=st.floats(),
    piloted=st.booleans(),
)
def test_odd_figures_give_a_page_with_finite_geometry(
    seconds, rounds, command, noise, curve, odd, piloted
):
    ratios = {f"row{place}": value for place, value in enumerate(seconds)}
    fields = {"curve": lambda _: curve, "metrics": lambda _: {"loss": odd}}
    results = stored(ratios, rounds, command, noise=noise, **fields)
    results = Stored(results.run, results.pilots * piloted, results.samples, [])
    row = {"workload": "train", "environment": list(ratios)[-1]}
    insights = Insights(
        breakdowns=[Breakdown(**row, shares={"loading": odd, "compute": 0.5})],
        published=[PublishedRatio(**row, source="a post", ratio=odd, ours=seconds[0])],
    )
    html = in_format("html", summarise(results).but(insights=insights), results)
    geometry = re.findall(r' (?:[xy][12]?|d|width|height)="([^"]*)"', html)
    assert not re.search(r"nan|inf|None|\d{5}", " ".join(geometry))
    assert html.endswith("</html>\n")


@given(values=st.lists(st.floats(), max_size=4), log=st.booleans())
def test_an_axis_has_a_few_distinct_labels_at_their_values(values, log):
    axis = Axis.around(values, log)
    assert 1 <= len({text for _, text in axis.ticks}) == len(axis.ticks) <= MAX_TICKS + 1
    for place, text in axis.ticks:
        assert axis.at(float(text)) == pytest.approx(place, abs=0.1)


def test_the_page_grows_in_step_with_the_samples():
    def size(rows, rounds):
        return len(html_of(stored({f"row{n}": 1 + n / 100 for n in range(rows)}, rounds)))

    largest = size(50, 100)
    assert largest < 2.1 * min(size(25, 100), size(50, 50))
    assert largest < 1_000_000
