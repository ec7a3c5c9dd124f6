"""Browsers that open local files and reach no network.

Playwright drives only its own build of Firefox, so Debian's is driven by Marionette, its built-in
protocol: each message is its length, a colon and JSON.
"""

import base64
import contextlib
import io
import json
import os
import socket
import subprocess
import time

import pypdf

CHROMIUM_OFFLINE = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--disable-breakpad", "--disable-domain-reliability", "--no-pings"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
SWITCHED_OFF = """
    app.normandy.enabled app.update.auto browser.newtabpage.enabled browser.region.update.enabled
    browser.safebrowsing.blockedURIs.enabled browser.safebrowsing.downloads.enabled
    browser.safebrowsing.malware.enabled browser.safebrowsing.phishing.enabled browser.search.update
    datareporting.healthreport.uploadEnabled datareporting.policy.dataSubmissionEnabled
    datareporting.usage.uploadEnabled dom.push.connection.enabled extensions.getAddons.cache.enabled
    extensions.systemAddon.update.enabled extensions.update.enabled media.gmp-manager.updateEnabled
    network.captive-portal-service.enabled network.connectivity-service.enabled
    network.prefetch-next toolkit.telemetry.enabled toolkit.telemetry.unified
    dom.ipc.processPrelaunch.enabled
"""
PREFERENCES = dict.fromkeys(SWITCHED_OFF.split(), False) | {
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "browser.startup.page": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "marionette.port": 0,  # any free one
    # Back then loads the page again, as it does once a page has left the cache.
    "browser.sessionhistory.max_total_viewers": 0,
}
PATIENCE = 120


def visit(chromium, path, **options):
    """Return the page, and everything that it complained of or asked for."""
    page, events = chromium.new_context(**options).new_page(), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, events.append)
    page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
    page.goto(path.as_uri())
    return page, events


def sheets(pdf):
    """Return the text of each printed page, with no white space, which readers of PDF guess."""
    return ["".join(page.extract_text().split()) for page in pypdf.PdfReader(io.BytesIO(pdf)).pages]


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.ask("NewSession")

    def ask(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, answer = self._receive()
        assert not error, error
        return answer.get("value")

    def evaluate(self, expression):
        """Wait first for what the page has put off."""
        script = f"return new Promise(done => setTimeout(() => done({expression}), 50))"
        return self.ask("ExecuteScript", script=script)

    def press(self, selector, keys):
        self.evaluate(f"document.querySelector({selector!r}).focus()")
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.ask("PerformActions", actions=[{"type": "key", "id": "keys", "actions": strokes}])

    def pdf(self):
        return base64.b64decode(self.ask("Print"))

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))


@contextlib.contextmanager
def open_firefox(program, home):
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in PREFERENCES.items())
    (home / "user.js").write_text("".join(lines))
    settings = {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1", "MOZ_CRASHREPORTER_DISABLE": "1"}
    with subprocess.Popen(
        [program, "--headless", "--marionette", "--no-remote", "--profile", home],
        env={"PATH": os.environ["PATH"], "HOME": str(home), **settings},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            port, deadline = home / "MarionetteActivePort", time.monotonic() + PATIENCE
            while not (port.exists() and port.read_text()):
                assert process.poll() is None, "Firefox stopped."
                assert time.monotonic() < deadline, "Firefox did not start."
                time.sleep(0.1)
            address = "127.0.0.1", int(port.read_text())
            with (
                socket.create_connection(address, PATIENCE) as link,
                link.makefile("rwb") as stream,
            ):
                yield Firefox(stream)
        finally:
            process.terminate()
