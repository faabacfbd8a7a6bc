"""A private Firefox that can look up no host. Playwright drives only its own build, so this speaks WebDriver BiDi."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import websocket

from tools.jupyterlab import PATIENCE_SECONDS

_SETTINGS = {"network.dns.disabled": True, "app.normandy.enabled": False, "nimbus.rollouts.enabled": False}


class Tab:
    def __init__(self, socket: websocket.WebSocket) -> None:
        self.socket, self.requests = socket, list[str]()
        self._call("session.new", capabilities={})
        self.context = self._call("browsingContext.getTree")["contexts"][0]["context"]
        self._call("session.subscribe", events=["network.beforeRequestSent"], contexts=[self.context])

    def goto(self, url: str) -> None:
        self._call("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def evaluate(self, function: str) -> Any:
        expression = f"(async () => JSON.stringify(await ({function})() ?? null))()"
        outcome = self._call(
            "script.evaluate", expression=expression, target={"context": self.context}, awaitPromise=True
        )
        if outcome["type"] != "success":
            raise RuntimeError(outcome["exceptionDetails"]["text"])
        return json.loads(outcome["result"]["value"])

    def _call(self, method: str, **parameters: Any) -> Any:
        self.socket.send(json.dumps({"id": 0, "method": method, "params": parameters}))
        while (message := json.loads(self.socket.recv()))["type"] == "event":
            self.requests.append(message["params"]["request"]["url"])
        if message["type"] == "error":
            raise RuntimeError(f"{method}: {message['message']}")
        return message["result"]


@contextmanager
def firefox(path: str) -> Iterator[Tab]:
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        settings = (f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in _SETTINGS.items())
        Path(profile, "user.js").write_text("\n".join(settings))
        command = [path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0", "about:blank"]
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=os.environ | {"HOME": profile}, **streams) as process:
            try:
                address = next(line.split()[-1] for line in process.stderr or () if "BiDi listening" in line)
                socket = websocket.create_connection(f"{address}/session", PATIENCE_SECONDS, suppress_origin=True)
                with closing(socket):
                    yield Tab(socket)
            finally:
                process.terminate()
