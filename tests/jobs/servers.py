"""A loopback fake of UiPath's other services."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import patch


@contextmanager
def fake_services(answer):
    """Plays Orchestrator and Apps. `answer(path, posted)` returns text, or a value to send as JSON."""

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            posted = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = answer(self.path, json.loads(posted) if posted else None)
            self.send_response(200)
            self.end_headers()
            self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            with patch.dict(os.environ, UIPATH_SERVICE_URL_APPS=url, UIPATH_SERVICE_URL_ORCHESTRATOR=url):
                yield url
        finally:
            server.shutdown()
