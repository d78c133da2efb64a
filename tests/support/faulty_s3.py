"""A local proxy in front of the test S3 server. It records requests and injects faults."""

import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_CODES = {
    403: "AccessDenied",
    409: "ConditionalRequestConflict",
    412: "PreconditionFailed",
    501: "NotImplemented",
    503: "SlowDown",
    507: "XMinioStorageFull",
}


@dataclass
class Proxy:
    """A request is recorded as `PUT ready/a.pb?query`, with no bucket."""

    endpoint: str = ""
    requests: list = field(default_factory=list)
    ignored_headers: list = field(default_factory=list)
    _faults: list = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def inject(self, pattern, fault, times=1):
        """A fault is a status, a function to call first, or what happens to the connection:
        "drop" before the server sees the request, "lose" its answer, or "cut" the answer short."""
        self._faults.append([re.compile(pattern), fault, times])

    def seen(self, pattern):
        return [request for request in self.requests if re.match(pattern, request)]

    def mend(self):
        self._faults.clear()

    def _fault_for(self, request):
        with self._lock:
            self.requests.append(request)
            for rule in self._faults:
                if rule[2] and rule[0].match(request):
                    rule[2] -= 1
                    return rule[1]
        return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        key = re.sub(r"^/[^/?]*/?", "", unquote(self.path))
        fault = self.server.proxy._fault_for(f"{self.command} {key}")
        self.close_connection = isinstance(fault, str)
        if fault == "drop":
            return
        if isinstance(fault, int):
            # A real refusal can quote the request's credentials.
            quoted = f"<Message>{self.headers['Authorization']}</Message>"
            answer = f"<Error><Code>{_CODES[fault]}</Code>{quoted}</Error>".encode()
            self._answer(fault, [("Content-Length", len(answer))], answer)
            return
        if callable(fault):
            fault()
        upstream = HTTPConnection(self.server.upstream)
        ignored = self.server.proxy.ignored_headers if self.command == "PUT" else ()
        sent = {name: value for name, value in self.headers.items() if name not in ignored}
        upstream.request(self.command, self.path, body, sent)
        response = upstream.getresponse()
        answer = response.read()
        upstream.close()
        framing = ("transfer-encoding", "connection")
        headers = [pair for pair in response.getheaders() if pair[0].lower() not in framing]
        if response.getheader("Content-Length") is None:
            headers.append(("Content-Length", len(answer)))
        if fault != "lose":
            self._answer(response.status, headers, answer[:-9] if fault == "cut" else answer)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay

    def _answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass


@contextmanager
def proxy_to(endpoint):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.upstream = urlsplit(endpoint).netloc
        server.proxy = Proxy(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.proxy
        finally:
            server.shutdown()
