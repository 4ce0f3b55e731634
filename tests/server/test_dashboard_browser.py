"""The dashboard in headless Chromium."""

import os
import shutil
import subprocess
import sys
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from salience import NotFound, ScoreWeights
from tests.helpers.dashboard import PAGE_PATHS, run_dashboard
from tests.helpers.fakes import get_contents, time_ago
from tests.helpers.git_repository import Repo

_CHROMIUM_ARGS = (
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
)
MARKUP = "\"'></textarea></title><script>window.ran=1</script><img src=x onerror=ran=1>{{7*7}}&amp;"


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        abort_test = pytest.fail if os.environ.get("CI_REQUIRE_ALL") == "1" else pytest.skip
        abort_test("Chromium is not on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=_CHROMIUM_ARGS)


@pytest.fixture
def location(path):
    """Browser behaviour does not depend on the backend, so use only SQLite."""
    return path


@pytest.fixture
def page(browser, store):
    """A tab whose base URL is the dashboard's. A script error or a CSP violation fails the test."""
    errors = []
    with run_dashboard(store) as dashboard, browser.new_context(base_url=dashboard.url) as context:
        tab = context.new_page()
        tab.on("pageerror", errors.append)
        tab.on(
            "console",
            lambda message: "status of 400" in message.text or errors.append(message.text),
        )
        yield tab
    assert errors == []


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def locate_rows(page):
    return page.locator("#results [data-row]")


def test_memory_list_searches_filters_sorts_and_paginates(page, store):
    store.remember_many({"content": f"fact {n}", "created_at": time_ago(days=n)} for n in range(30))
    store.remember("Invoices are sent monthly", type="decision")
    store.remember("Invoicing runs at night", created_at=time_ago(days=40))
    page.goto("memories")
    expect(locate_rows(page)).to_have_count(25)
    page.get_by_role("link", name="Next").click()
    expect(locate_rows(page)).to_have_count(7)

    page.get_by_role("searchbox").press_sequentially("invoi")
    expect(locate_rows(page)).to_have_text(["Invoices are sent monthly", "Invoicing runs at night"])
    page.get_by_label("Order").select_option("oldest")
    expect(locate_rows(page).first).to_have_text("Invoicing runs at night")
    page.get_by_label("Type", exact=True).select_option("decision")
    expect(locate_rows(page)).to_have_text(["Invoices are sent monthly"])
    expect(page.locator(".quality").get_by_role("img")).to_have_accessible_name(
        "Recency +40. Typed by a person +20."
    )
    page.reload()
    expect(locate_rows(page)).to_have_text(["Invoices are sent monthly"])


def test_weight_sliders_rerank_hits_and_can_be_saved(page, store):
    store.remember("deploy notes alpha", importance=1, created_at=time_ago(days=60))
    store.remember("deploy notes omega", importance=0.4)
    page.goto("recall")
    page.get_by_role("searchbox").fill("deploy notes")
    expect(locate_rows(page).first).to_have_text("deploy notes omega")

    for slider, value in {"Recency": "0.05", "Importance": "1", "Usage": "0.5"}.items():
        page.get_by_role("slider", name=slider).fill(value)
    page.get_by_role("slider", name="Half-life").press("ArrowRight")
    expect(page.locator("output")).to_have_text(["0.05", "1.00", "0.50", "14 days"])
    expected_weights = ScoreWeights(beta=0.05, gamma=1, delta=0.5, half_life_secs=14 * 86_400)
    hits = store.recall("deploy notes", weights=expected_weights, track=False)
    assert get_contents(hits) == ["deploy notes alpha", "deploy notes omega"]
    expect(locate_rows(page)).to_have_text(get_contents(hits))
    expect(page.locator(".score")).to_have_text([f"{hit.score:.3f}" for hit in hits])
    assert store.weights == ScoreWeights()

    click_button(page, "Save weights")
    expect(page.locator("#notice")).to_contain_text("Saved")
    assert store.weights == expected_weights
    click_button(page, "Reset")
    expect(page.locator("#notice")).to_contain_text("usual")
    assert store.weights == ScoreWeights()


def test_save_preserves_weights_outside_slider_range(page, store):
    store.save_weights(ScoreWeights(beta=2.5, gamma=0.125, half_life_secs=1234))
    page.goto("recall")
    page.get_by_role("slider", name="Usage").fill("0.5")
    click_button(page, "Save weights")
    expect(page.locator("#notice")).to_contain_text("Saved")
    assert store.weights == ScoreWeights(beta=2.5, gamma=0.125, delta=0.5, half_life_secs=1234)


def test_budget_slider_shows_context_text_and_omitted_memories(page, store):
    store.remember_many({"content": f"Service {n} is owned by team {n}"} for n in range(12))
    page.goto("context")
    expect(page.locator(".cut")).to_have_text("Everything fits")
    page.get_by_role("searchbox").fill("team 3")
    page.get_by_role("slider").fill("100")
    context = store.context("team 3", budget=100, track=False)
    expect(page.locator(".cut")).to_contain_text(f"{context.omitted} memories left out")
    assert page.locator("#text").text_content() == context.text
    expect(page.locator("#left-out .badge")).to_have_text([m.reason for m in context.left_out])


def test_edit_keeps_history_and_rejected_edit_keeps_input(page, store):
    memory = store.remember("Deploys are on Tuesdays")
    page.goto(f"memories/{memory.short_id}")
    click_button(page, "Edit")
    page.get_by_label("Text").fill("Deploys are on Fridays\nafter lunch")
    page.get_by_role("textbox", name="Type").fill("two words")
    click_button(page, "Save")
    expect(page.get_by_role("dialog")).to_contain_text("type must be one word")
    page.get_by_role("textbox", name="Type").fill("decision")
    click_button(page, "Save")
    expect(page.locator("#notice")).to_have_text("Saved.")
    expect(page.locator("#history")).to_contain_text("Deploys are on Tuesdays")
    updated = store.get(memory.id)
    assert (updated.content, updated.type) == ("Deploys are on Fridays\nafter lunch", "decision")


def test_pin_and_reverse_can_be_undone(page, store):
    memory = store.remember("Use REST", type="decision")
    page.goto(f"memories/{memory.id}")
    click_button(page, "Pin")
    click_button(page, "Reverse")
    page.get_by_label("Reason").fill("we moved to tRPC")
    click_button(page, "Reverse it")
    expect(page.locator("#history")).to_contain_text("we moved to tRPC")
    assert (store.get(memory.id).status, store.get(memory.id).pinned) == ("reversed", True)
    click_button(page, "Undo the reversal")
    click_button(page, "Unpin")
    expect(page.locator("#notice")).to_have_text("Unpinned.")
    assert (store.get(memory.id).status, store.get(memory.id).pinned) == ("active", False)


def test_forget_requires_confirmation(page, store):
    memory = store.remember("The launch is in May")
    page.goto(f"memories/{memory.id}")
    click_button(page, "Forget")
    page.keyboard.press("Enter")  # Cancel has the initial focus
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert len(store) == 1
    click_button(page, "Forget")
    click_button(page, "Forget it")
    expect(page.locator("#notice")).to_contain_text("Forgotten")
    with pytest.raises(NotFound):
        store.get(memory.id)


def test_forget_confirmation_names_everything_erased(page, store):
    memory = store.remember("The launch is in May")
    store.update(memory.id, content="The launch is in June")
    page.goto(f"memories/{memory.id}")
    click_button(page, "Forget")
    expect(page.get_by_role("dialog").locator("[data-row]")).to_have_text(
        ["The launch is in May", "The launch is in June"]
    )
    page.get_by_role("button", name="Forget it").dblclick(delay=10)
    expect(page.locator("#notice")).to_contain_text("Forgotten")
    assert store.query(all=True) == []


def test_attention_list_can_be_emptied_without_retiring_true_memories(page, store):
    texts = ["The CI build runs on Linux", "The CI build runs on Windows"]
    texts += ["Install packages with pip", "We moved from pip to uv to install packages"]
    for index, text in enumerate(texts):
        store.remember(text, created_at=time_ago(days=9 - index))
    page.goto("")
    rows = page.locator("#attention li")
    rows.filter(has_text="Linux").get_by_role("button", name="Both are true").click()
    expect(rows.filter(has_text="Linux")).to_have_count(0)
    click_button(page, "The newer replaces the older")
    page.get_by_role("link", name="3 memories").click()
    for count in 3, 2, 1:
        expect(locate_rows(page)).to_have_count(count)
        page.get_by_role("button", name="Keep").first.click()
    expect(locate_rows(page)).to_have_count(0)
    page.goto("")
    expect(rows).to_have_text(["Nothing needs attention."])
    assert get_contents(store.query(sort="oldest")) == [*texts[:2], texts[3]]


def test_stale_memory_leaves_list_when_files_are_edited_or_kept(
    browser, open_store, tmp_path, monkeypatch
):
    repo = Repo(tmp_path / "project")
    repo.commit("Start", {"old.py": "x = 1", "new.py": "y = 2"})
    monkeypatch.chdir(repo.path)
    store = open_store()
    store.repository.init()
    memory = store.remember("Settings are read early", files=["old.py"])
    store.remember("That module was a mistake", files=["old.py"])
    repo.commit("Tidy up", {"old.py": None})
    with run_dashboard(store) as dashboard, browser.new_page(base_url=dashboard.url) as page:
        page.goto("")
        page.get_by_role("link", name=memory.content).click()
        click_button(page, "Edit")
        page.get_by_label("Cited files").fill("new.py\n")
        click_button(page, "Save")
        page.get_by_role("link", name="Overview").click()
        click_button(page, "Keep")
        expect(page.locator("#notice")).to_have_text("Kept.")
        expect(page.locator("#attention")).not_to_contain_text("old.py")
    assert store.get(memory.id).files == ("new.py",)


def test_memory_page_shows_links_and_marks_noise(page, store):
    old = store.remember("Install packages with pip")
    new = store.remember("We moved from pip to uv to install packages")
    page.goto(f"memories/{old.id}")
    expect(page.locator(".links")).to_contain_text(f"May be updated by {new.content}")
    click_button(page, "This was noise")
    expect(page.locator("#notice")).to_contain_text("noise")
    assert store.get(old.id).importance == 0.25


@pytest.mark.parametrize("is_edit", [True, False])
def test_reactivated_text_replaces_current_text(page, store, is_edit):
    memory = store.remember("Deploys are on Tuesdays")
    for day in "Fridays", "Mondays":
        if is_edit:
            memory = store.update(memory.id, content=f"Deploys are on {day}", pinned=True)
        else:
            memory = store.remember(f"Deploys are on {day}", supersedes=memory.id, pinned=True)
    for text in "Deploys are on Tuesdays", "Deploys are on Mondays":
        page.goto(f"memories/{store.query()[0].id}")
        page.locator("#history [data-row]", has_text=text).click()
        click_button(page, "Make active again")
        expect(page.locator("#notice")).to_have_text("Active again.")
        assert [(live.content, live.pinned) for live in store.query()] == [(text, True)]


@pytest.mark.skipif(os.name == "nt", reason="BROWSER names a POSIX command")
def test_ui_command_launches_browser_with_one_time_url(browser, cli):
    cli("remember", "The launch is in May")
    command = [sys.executable, "-m", "salience", "ui"]
    environment = os.environ | cli.env | {"BROWSER": "echo %s"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, launch_url = (process.stdout.readline().strip() for _ in range(2))
            with browser.new_page() as page:
                page.goto(launch_url)
                assert page.url == url != launch_url
                expect(page.get_by_role("heading", name="Needs attention")).to_be_visible()
                assert page.goto(launch_url).status == 403
        finally:
            process.terminate()


def test_every_page_escapes_markup_and_fits_mobile_viewport(page, store):
    markup_fields = {
        **dict.fromkeys(("module", "author", "session"), MARKUP),
        **dict.fromkeys(("tags", "metadata"), {MARKUP: MARKUP, "severity": MARKUP}),  # noqa: RUF024
        "files": [MARKUP],
    }
    for type in "decision", "debt", "convention", "checkpoint":
        memory = store.remember(MARKUP, type=type, **markup_fields)
    store.reverse(store.remember(MARKUP, type="decision").id, reason=MARKUP)
    store.remember(MARKUP, **markup_fields)  # a turn, for the search on the Sessions page
    page.set_viewport_size({"width": 360, "height": 740})
    encoded_markup = quote(MARKUP)
    query = f"q={encoded_markup}&task={encoded_markup}"
    searches = [f"{path}?{query}" for path in (*PAGE_PATHS[1:], f"memories/{memory.id}")]
    for path in ("sessions", f"sessions?id={encoded_markup}", *searches):
        page.goto(path)
        assert "<script>window.ran=1<" in page.locator("main").inner_text(), path
        assert page.locator("main script, main img").count() == 0, path
        assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 360]
    assert page.locator("#content").text_content() == MARKUP
    assert [field.input_value() for field in page.locator("textarea").all()] == [MARKUP] * 2

    page.goto("memories")
    page.get_by_role("searchbox").fill("onerror")
    page.wait_for_url("**/memories?q=onerror")
    expect(locate_rows(page)).to_have_text([MARKUP] * 4)


def test_keyboard_shortcuts_focus_search_and_rows(page, store):
    store.remember("first", importance=0.9)
    store.remember("second")
    page.goto("memories")
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    for key in "Tab", "Tab", "Tab", "Tab", "j", "k", "j", "Enter":
        page.keyboard.press(key)
    expect(page.locator("#content")).to_have_text("second")
