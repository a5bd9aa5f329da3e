"""Drives headless Chromium and Firefox with real key and mouse events, and no driver.

Chromium speaks DevTools over a pipe, and Firefox speaks Marionette on a local port of its choice.
Neither can look up a host.
"""

import json
import os
import socket
import subprocess
import time
from base64 import b64decode

CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
]
FIREFOX_PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.startup.page": 0,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}
WEBDRIVER_KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue006",
    "Shift": "\ue008",
    "Escape": "\ue00c",
    "PageDown": "\ue00f",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}
VIRTUAL_KEYS = {"PageDown": 34, "ArrowDown": 40}  # Chromium scrolls by these, not by `key`
SIZE = (1400, 850)


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)


def own_home(profile):
    folders = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(profile))
    return os.environ | folders


class Browser:
    """What a user does and sees, on the few commands that each browser implements."""

    def open(self, path, fragment=""):
        self.navigate("about:blank")
        self.navigate(path.as_uri() + fragment)
        self.wait_until_drawn()

    def wait_until_drawn(self):
        self.wait_for("document.body.getAttribute('aria-busy') === 'false'")

    def wait_for(self, expression):
        wait_until(lambda: self.value(expression), expression)

    def back(self):
        self.value("new Promise((done) => { onpopstate = () => done(1); history.back(); })")

    @property
    def fragment(self):
        return self.value("location.hash")

    def each(self, selector, expression):
        """The expression for each element `e`."""
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.value(f"[...{found}].map((e) => {expression})")

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def text(self, selector):
        return " ".join(self.texts(selector))

    def places(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def place(self, selector):
        return self.places(selector)[0]

    def click(self, selector, drag=0):
        place = self.place(selector)
        x, y = place["x"] + place["width"] / 2, place["y"] + place["height"] / 2
        self.drag((x, y), (x + drag, y))


class Chromium(Browser):
    PROGRAMS = ("chromium", "chromium-browser", "google-chrome")

    def __init__(self, program, profile):
        as_root = os.getuid() == 0  # its sandbox refuses to start then
        flags = [*CHROMIUM_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * as_root]
        # It reads commands from descriptor 3 and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh"]
        self.process = subprocess.Popen(
            [*shell, program, *flags, "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=own_home(profile),
        )
        self.unread, self.events, self.session = b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")
        self.resize(*SIZE)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def close(self):
        self.process.stdin.close()
        self.process.wait(timeout=120)
        self.process.stdout.close()

    def call(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (answer := self._receive()):
            self.events.append(answer["method"])
        assert "result" in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read1()
            assert chunk, "Chromium has quit"
            self.unread += chunk
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def navigate(self, url):
        self._load("Page.navigate", url=url)

    def reload(self):
        self._load("Page.reload")
        self.wait_until_drawn()

    def _load(self, method, **params):
        self.events = []
        self.call(method, **params)
        while "Page.loadEventFired" not in self.events:
            self.events.append(self._receive()["method"])

    def value(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def press(self, *keys, shift=False):
        for key in keys:
            event = {"key": key, "text": key * (len(key) == 1), "modifiers": 8 * shift}
            event["windowsVirtualKeyCode"] = VIRTUAL_KEYS.get(key, 0)
            self.call("Input.dispatchKeyEvent", type="keyDown", **event)

    def drag(self, start, end):
        for kind, (x, y) in (("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end)):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def screenshot(self, path):
        path.write_bytes(b64decode(self.call("Page.captureScreenshot")["data"]))


class Firefox(Browser):
    PROGRAMS = ("firefox-esr", "firefox")

    def __init__(self, program, profile):
        settings = (map(json.dumps, pair) for pair in FIREFOX_PREFERENCES.items())
        (profile / "user.js").write_text("".join(f"user_pref({k}, {v});\n" for k, v in settings))
        self.process = subprocess.Popen(
            [program, "--headless", "--marionette", "--no-remote", "--profile", profile],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # Without this variable, a release build ignores services.settings.server.
            env=own_home(profile) | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
        )
        try:
            self._connect(profile / "MarionetteActivePort")
        except BaseException:
            self.process.kill()
            raise

    def _connect(self, port):
        def listens():
            assert self.process.poll() is None, "Firefox has quit"
            return port.exists() and port.read_text()

        wait_until(listens, "Firefox to start")
        with socket.create_connection(("127.0.0.1", int(port.read_text()))) as connection:
            self.stream = connection.makefile("rwb")
        self._receive()
        self.call("WebDriver:NewSession")
        self.resize(*SIZE)

    def resize(self, width, height):
        frame = self.value("outerHeight - innerHeight")
        self.call("WebDriver:SetWindowRect", width=width, height=height + frame)

    def reload(self):
        self.call("WebDriver:Refresh")
        self.wait_until_drawn()

    def close(self):
        self.call("Marionette:Quit", flags=["eForceQuit"])
        self.stream.close()
        self.process.wait(timeout=120)

    def call(self, command, **parameters):
        message = json.dumps([0, 1, command, parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        *_, error, result = self._receive()
        assert error is None, error
        return result

    def _receive(self):
        length = b""
        while (byte := self.stream.read(1)) != b":":
            assert byte, "Firefox has quit"
            length += byte
        return json.loads(self.stream.read(int(length)))

    def navigate(self, url):
        self.call("WebDriver:Navigate", url=url)

    def value(self, expression):
        return self.call("WebDriver:ExecuteScript", script=f"return {expression}")["value"]

    def press(self, *keys, shift=False):
        strokes = [(kind, key) for key in keys for kind in ("keyDown", "keyUp")]
        if shift:
            strokes = [("keyDown", "Shift"), *strokes, ("keyUp", "Shift")]
        self._act("key", [{"type": t, "value": WEBDRIVER_KEYS.get(k, k)} for t, k in strokes])

    def drag(self, start, end):
        to_start, to_end = (
            {"type": "pointerMove", "x": int(x), "y": int(y)} for x, y in (start, end)
        )
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self._act("pointer", [to_start, down, to_end, up])
        self.call("WebDriver:ReleaseActions")  # or the next click counts as a double one

    def _act(self, device, actions):
        self.call(
            "WebDriver:PerformActions", actions=[{"type": device, "id": device, "actions": actions}]
        )

    def screenshot(self, path):
        path.write_bytes(b64decode(self.call("WebDriver:TakeScreenshot", full=False)["value"]))
