"""A webhook on 127.0.0.1 that keeps what it is sent."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.servers import in_a_thread

SECRET = "T0/B0/hunter2"


class Webhook(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.status, self.bodies = f"http://127.0.0.1:{self.server_port}/{SECRET}", 200, []

    def texts(self):
        """Of the messages taken since the last call."""
        taken, self.bodies = self.bodies, []
        return [body["text"] for body in taken]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200 and (self.path, self.headers["Content-Type"]) == (
            f"/{SECRET}",
            "application/json",
        ):
            self.server.bodies.append(body)
        self.send_response(self.server.status)
        self.send_header("Location", "/login")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def listening():
    return in_a_thread(Webhook())
