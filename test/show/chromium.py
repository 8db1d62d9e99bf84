"""Drives a headless Chromium through a pair of pipes, so that it needs neither a driver nor a port."""

import contextlib
import fcntl
import json
import os
import select
import signal

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-extensions --window-size=1280,800 --remote-debugging-pipe "
    "--no-startup-window"
)
PATIENCE = 120  # seconds for one answer
TWO_FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"


def _pipe():
    """Clear of descriptors 3 and 4, which the browser's ends must become."""
    ends = os.pipe()
    moved = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 5) for end in ends]
    for end in ends:
        os.close(end)
    return moved


class Chromium:
    def __init__(self, program, folder):
        (its_input, self._commands), (self._answers, its_output) = _pipe(), _pipe()
        flags = [*FLAGS.split(), f"--user-data-dir={folder}", *["--no-sandbox"] * (os.geteuid() == 0)]
        actions = [(os.POSIX_SPAWN_DUP2, its_input, 3), (os.POSIX_SPAWN_DUP2, its_output, 4)]
        self._pid = os.posix_spawn(program, [program, *flags], os.environ, file_actions=actions, setsid=True)
        os.close(its_input)
        os.close(its_output)
        self._unread, self._session, self.events = b"", {}, []
        page = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **page)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        os.close(self._commands)
        os.close(self._answers)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._answers], [], [], PATIENCE)[0], "the browser does not answer"
            more = os.read(self._answers, 1 << 16)
            assert more, "the browser has ended"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        if "method" in (message := json.loads(text)):
            self.events.append(message)
        return message

    def call(self, method, **params):
        os.write(self._commands, json.dumps({"id": 1, "method": method, "params": params, **self._session}).encode())
        os.write(self._commands, b"\0")
        while "id" not in (answer := self._receive()):
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, url):
        self.events.clear()
        loader = self.call("Page.navigate", url=url).get("loaderId")
        while loader and not (self.seen("Page.frameNavigated") and self.seen("Page.loadEventFired")):
            self._receive()
        self.value(TWO_FRAMES)

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="it.textContent"):
        """`expression` for each visible element that matches."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})].filter(it => it.checkVisibility())"
        return self.value(f"{found}.map(it => {expression})")

    def point(self, selector, across=0.1, down=0.5):
        """Moves the mouse to a place in the first visible match, given in fractions of its size."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})].find(it => it.checkVisibility())"
        self.value(f"{found}.scrollIntoView({{block: 'nearest'}})")
        box = self.value(f"{found}.getBoundingClientRect().toJSON()")
        at = {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **at)
        self.value(TWO_FRAMES)
        return at

    def click(self, selector, **place):
        at = self.point(selector, **place)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **at)
        self.value(TWO_FRAMES)

    def press(self, key):
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key)
