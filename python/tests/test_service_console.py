"""The console in Chromium. With $HYBRID_TEST_SCREENSHOTS, each page's picture goes into that folder."""

import os
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright
from service import TOKEN, Orders, Service
from shop import BUILD

expect.set_options(timeout=90_000)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    """It must log no error, and ask no other site for anything."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
        page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda own: own.url.startswith("http://127.0.0.1:") or faults.append(own.url))
        yield page
        browser.close()
    assert faults == []


def look(page, name):
    """No page may be wider than a phone."""
    for width, scheme in [(380, "dark"), (1280, "light")]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        if folder := os.environ.get("HYBRID_TEST_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)


def press(page, name, role="button"):
    """By keyboard alone."""
    target = page.get_by_role(role, name=name, exact=True)
    expect(target).to_be_visible()
    for _ in range(40):
        if target.evaluate("own => own === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {name}")


def test_a_job_goes_from_the_editor_through_the_handoff_to_deletion(old, tmp_path, page):
    with Service(tmp_path) as service:
        orders = Orders(old, service.files, archived=40_000)
        page.goto(service.url)
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not the service's token")
        look(page, "sign-in")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.get_by_text("No jobs yet")).to_be_visible()
        look(page, "jobs-empty")

        press(page, "New job", "link")
        page.get_by_label("Name", exact=True).fill("orders")
        look(page, "editor-empty")
        text, result = page.get_by_label("Text", exact=True), page.get_by_label("Result")
        text.fill("parallelism = 1\n[[source\n")
        press(page, "Submit")
        expect(result).to_contain_text("line 2: not valid TOML")
        expect(page.locator(".numbers .wrong")).to_have_text("2")
        look(page, "editor-failing")
        (service.files / "odd.jsonl").write_text(f'{{"note":"{MARKUP}","id":9007199254740993}}\n')
        text.fill("[[source]]\ntype = 'files'\nurl = 'odd.jsonl'")
        press(page, "Preview")
        expect(result).to_contain_text(f'{{"note":"{MARKUP}","id":9007199254740993}}')
        text.fill(orders.job("out", rate="2500 records/s"))
        press(page, "Preview")
        expect(result.get_by_role("row")).to_have_count(21)
        look(page, "editor-preview")
        press(page, "Check")
        expect(result).to_contain_text("History has 40,000 records left")
        look(page, "editor-checked")

        press(page, "Submit")
        expect(page.get_by_text("Backfill")).to_be_visible()
        orders.sell(4000)
        expect(page.get_by_text("Live", exact=True)).to_be_visible()
        expect(page.get_by_role("row", name=f"{orders.topic}/0")).to_contain_text("20,00022,0000")
        expect(page.get_by_role("img", name="Lag, now 0")).to_be_visible()
        service.has_written("out", orders.ids)
        page.get_by_role("tab", name="Events").focus()
        page.keyboard.press("ArrowRight")
        expect(page.get_by_role("tabpanel")).to_have_text("No errors")
        page.keyboard.press("ArrowRight")
        expect(page.get_by_role("tabpanel")).to_contain_text("now reading kafka")
        look(page, "job-live")

        press(page, "Stop")
        expect(page.locator(".title .badge")).to_have_text("stopped")
        press(page, "Edit", "link")
        text.fill(f"# {MARKUP}\n" + orders.job("out"))
        press(page, "Save")
        page.get_by_role("tab", name="Definition").click()
        expect(page.get_by_role("tabpanel")).to_contain_text(MARKUP)
        look(page, "job-stopped")
        orders.sell(40)
        old.expire(orders.topic, 0, 22_010)
        press(page, "Start")
        expect(page.get_by_role("alert")).to_contain_text("would lose offsets")
        page.get_by_role("tab", name="Events").click()
        look(page, "job-failing")
        press(page, "Clusters", "link")
        expect(page.get_by_text("answers")).to_be_visible()
        look(page, "clusters")
        press(page, "Jobs", "link")
        expect(page.get_by_role("row", name="orders")).to_contain_text("failed")
        look(page, "jobs-failing")

        press(page, "orders", "link")
        press(page, "Delete")
        look(page, "deleting")
        press(page, "Delete job")
        expect(page.get_by_text("No jobs yet")).to_be_visible()
    expect(page.get_by_role("status")).to_have_text("The service does not answer")


def test_the_demo_opens_on_a_running_backfill(page):
    command = [BUILD / "hybrid-service", "demo", "--listen", "127.0.0.1:0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            page.goto(re.search(r"http\S+", demo.stdout.readline())[0])
            expect(page.get_by_text("Backfill")).to_be_visible()
            assert "token" not in page.url
            expect(page.locator(".track .position")).to_have_count(4)
            expect(page.get_by_role("img", name="Records a second")).to_be_visible()
            look(page, "job-busy")
            press(page, "Jobs", "link")
            expect(page.get_by_role("row", name="orders")).to_contain_text("running")
            look(page, "jobs-busy")
            press(page, "New job", "link")
            for kind, found in [("sql", "changelog: append"), ("job", "345,000 records left")]:
                page.get_by_label("Kind").select_option(kind)
                press(page, "Check")
                expect(page.get_by_label("Result")).to_contain_text(found)
        finally:
            demo.terminate()
    assert demo.returncode == 0
