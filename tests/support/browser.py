"""The machine's own Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")

CHROMIUM = next(filter(None, map(shutil.which, _NAMES)), None)


@contextmanager
def chromium():
    with sync_playwright() as tool, tool.chromium.launch(executable_path=CHROMIUM, args=_FLAGS) as browser:
        yield browser


class Visit:
    """A tab that notes every request and every error of its scripts."""

    def __init__(self, browser, **options):
        self.context = browser.new_context(**{"viewport": {"width": 1280, "height": 900}, **options})
        self.page = self.context.new_page()
        self.page.set_default_timeout(120_000)
        self.requests, self.errors = [], []
        self.context.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda said: said.type == "error" and self.errors.append(said.text))
