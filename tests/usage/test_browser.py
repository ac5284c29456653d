"""The page in headless Chromium: make test-browser."""

import pytest
from click.testing import CliRunner

from kubedevice.analysis.answers import PodPlan
from kubedevice.cli import kubedevice
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.reason import Reason
from kubedevice.usage.devices import DeviceTaint, DeviceUse, Holder, State, Usage
from kubedevice.usage.page import usage_page
from kubedevice.usage.report import Selection, report
from tests.support.browser import chromium
from tests.support.command import EXAMPLES
from tests.support.manifests import as_json
from tests.usage.samples import DRAINED, HOSTILE

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def tab():
    """One for all tests, since each costs a process. With it, its errors and its requests for anything but a page."""
    with chromium() as browser:
        page, troubles = browser.new_page(offline=True), []
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda request: request.url.endswith("/page.html") or troubles.append(request.url))
        yield page, troubles


@pytest.fixture(scope="module")
def plan():
    return CliRunner().invoke(kubedevice, ["plan", "-f", str(EXAMPLES / "fleet.yaml"), "-o", "html"]).stdout


@pytest.fixture
def visit(tab, tmp_path):
    (page, troubles), path = tab, tmp_path / "page.html"
    troubles.clear()

    def load(html):
        path.write_text(html)
        page.goto(path.as_uri())
        return page

    yield load
    assert not troubles


def places(page):
    return page.locator(".place h2 span:first-child").all_inner_texts()


def test_map_details_and_pending_pods(visit, plan):
    page = visit(plan)
    assert (
        page.inner_text("#summary")
        == "5 nodes and 1 shared pool with 8 example.com/gpu, 24 gpu, 4 link.example.com (no class)"
    )
    assert page.locator("#map .cell").count() == 36
    page.click("#map .tainted-held")
    assert all(each in page.inner_text("#details") for each in ("default/fine-tune", "replace-fan", "80Gi"))
    assert all(each in page.inner_text("#pending") for each in ("default/pretrain-3", "does not fit", "Fix: "))


def test_search_and_states(visit, plan):
    page = visit(plan)
    for words, expected in {"FINE-tune": ["train-2"], "xid train": ["train-3"], "model=half": ["serve-1"]}.items():
        page.fill("#search", words)
        assert places(page) == expected
    assert page.locator("#map .cell:not(.dim)").count() == 2
    page.fill("#search", "pretrain-3")
    assert (places(page), page.locator("#pending article").count()) == ([], 1)
    page.fill("#search", "")
    page.click("#legend button:has(.tainted)")
    assert places(page) == ["older-1", "train-3"]


def test_totals_are_by_class_and_so_is_the_legend(visit, plan):
    page = visit(plan)
    assert page.locator("#tables summary").all_inner_texts() == ["Totals", "Fragmentation", "Held by namespace"]
    assert page.locator("#tables tr").nth(2).locator("td").all_inner_texts()[:3] == ["gpu", "24", "15.25"]
    assert page.locator("#legend b").count() == 0
    page.select_option("#class", "example.com/gpu")
    assert (page.inner_text("#summary"), places(page)) == ("8 devices on 1 node", ["older-1"])
    assert page.locator("#legend b").all_inner_texts() == ["3", "1", "4"]


def test_a_drain_shows_its_moves(visit):
    page = visit(
        CliRunner().invoke(kubedevice, ["plan", "-f", "-", "--without", "a", "-o", "html"], as_json(DRAINED)).stdout
    )
    assert "is refused" in page.inner_text("#notices")
    assert "← default/web from a" in page.locator(".moves").all_inner_texts()
    page.fill("#search", "default/web")
    assert page.locator("#tables td").all_inner_texts() == ["default/web", "a", "b"]


def test_the_keyboard_is_enough(visit, plan):
    page = visit(plan)
    for key in ("/", *"train", "Enter", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert "tainted and held, train-2" in page.inner_text("#details")
    assert page.locator('#map [tabindex="0"]').count() == 1
    page.keyboard.press("Escape")
    assert len(places(page)) == 6


def test_states_differ_without_colour_and_there_is_a_dark_scheme(visit, plan):
    page = visit(plan)
    signs = page.eval_on_selector_all("#legend .cell", "all => all.map(e => getComputedStyle(e, '::before').content)")
    assert len(set(signs)) == len(signs) == 6
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_names_and_messages_stay_text(visit):
    x = HOSTILE
    device = DeviceUse(x, x, State.TAINTED, (Holder(x, (x,), x),), (DeviceTaint(x, x, x, x),), x, attributes={x: x})
    pending = PodPlan(x, x, Verdict.ERROR, x, reasons=(Reason("permission", x, (x,), (x,), (x,)),))
    other = DeviceUse("n", "d", State.FREE, (), (), resource="a/b")
    usage = Usage([device, other], [x], {x: {x: x}, "n": {"a": "b"}}, {x: [(f"{x}/{x}", x)]})
    page = visit(usage_page("t", report(usage, Selection(), "namespace"), [pending], x, x))
    page.click("#map .cell")
    for part in (
        "#map",
        "#tables",
        "#class",
        "#details",
        "#pending",
        "#warnings",
        "#group",
        "#workload",
        "#marked",
        ".group",
        ".pods",
    ):
        assert "</script><img" in page.text_content(part)
        assert "\u202e" not in page.text_content(part)
    assert page.locator("img").count() == 0


def test_5000_nodes_are_drawn_as_they_are_needed(visit):
    devices = [
        DeviceUse(f"n{i}", f"gpu-{j}", State.HELD, (Holder("ns", (f"pod-{i}-{j}",)),), (), resource="a/gpu")
        for i in range(5000)
        for j in range(8)
    ]
    devices.append(DeviceUse("kvm", "", State.FREE, (), (), resource="a/kvm", count=10**9))
    page = visit(usage_page("t", report(Usage(devices, []), Selection(), "owner"), None))
    drawn = page.locator(".place").count()
    assert drawn < 500
    page.locator("#more").scroll_into_view_if_needed()
    page.locator(".place").nth(drawn).wait_for()
    assert page.locator("#tables tr").count() < 20
    page.fill("#search", "pod-4999-7")
    assert page.locator("#tables td").first.inner_text() == "Pod ns/pod-4999-7"
    assert places(page) == ["n4999"]
    page.fill("#search", "kvm")
    assert page.locator("#map .cell").all_inner_texts() == ["1,000,000,000"]


def test_nodes_are_grouped_by_a_label_and_a_jobs_pods_are_marked(visit):
    files = ["-f", str(EXAMPLES / "racks.yaml"), "-f", str(EXAMPLES / "training-job.yaml")]
    page = visit(CliRunner().invoke(kubedevice, ["plan", *files, "--within", "example.com/block", "-o", "html"]).stdout)
    assert page.locator(".group").all_text_contents() == [
        "example.com/block=b116 devices on 2 nodes, 8 free",
        "example.com/block=b232 devices on 4 nodes, 7 free, ★ 8 pods",
    ]
    assert page.inner_text("#marked") == "★ JobSet default/train: 8 pods on 4 nodes"
    assert page.locator("#map .cell.marked").count() == 16
    page.select_option("#group", "example.com/rack")
    page.select_option("#workload", "StatefulSet team-b/infer")
    assert page.locator(".group").count() == 3
    assert page.locator(".pods").all_inner_texts() == ["★ infer-0", "★ infer-1"]
    page.locator(".place").nth(1).locator(".cell").first.focus()
    page.keyboard.press("ArrowDown")
    assert page.evaluate("document.activeElement.ariaLabel").startswith("r2-a")
    page.fill("#search", "statefulset")
    assert (places(page), page.locator(".group").count()) == (["r2-a", "r3-a", "r3-b"], 2)
    page.select_option("#group", "")
    assert page.locator(".group").count() == 0
