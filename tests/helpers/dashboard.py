"""A real dashboard on a free port, and a minimal HTTP client for it."""

import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from salience.server.dashboard.server import Dashboard

PAGE_PATHS = ("", "memories", "recall", "context", "decisions", "debt", "conventions", "sessions")


class HttpResponse(NamedTuple):
    status: int
    headers: dict
    text: str


class DashboardClient:
    """Paths are relative to `url`, unless they start with a slash."""

    def __init__(self, url):
        self.url = url
        self.host = urlsplit(url).netloc
        self.root = urlsplit(url).path

    def send(self, method, path, body=None, **headers):
        with closing(HTTPConnection(self.host, timeout=60)) as connection:
            path = path if path.startswith("/") else self.root + path
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return HttpResponse(response.status, response.headers, response.read().decode())

    def get(self, path, /, **fields):
        return self.send("GET", f"{path}?{urlencode(fields)}" if fields else path)

    def post(self, path, /, **fields):
        return self.send("POST", path, urlencode(fields), Origin=f"http://{self.host}")


@contextmanager
def run_dashboard(store):
    dashboard = Dashboard(store)
    thread = threading.Thread(target=dashboard.run)
    thread.start()
    try:
        yield dashboard
    finally:
        dashboard.stop()
        thread.join()
