"""An HTTP server on loopback that keeps what it is sent: a webhook's receiver, or a hosted API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status, self.answer, self.seen = 200, b"{}", []
        self.answering = threading.Event()  # clear it to make the server hang
        self.answering.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    @property
    def taken(self):
        return [json.loads(request["body"]) for request in self.seen if request["status"] == 200]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, answer = self.server.status, self.server.answer
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append({"path": self.path, "headers": self.headers, "body": body, "status": status})
        self.server.answering.wait()
        self.send_response(status)
        self.send_header("content-length", str(len(answer)))
        self.send_header("retry-after", "7")
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass
