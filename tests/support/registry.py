"""A small schema registry, after the part of Confluent's REST API that its client uses."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient

from stream_bandit.local.ports import HOST


class Registry:
    """A context manager. While `outage` is a status, every request gets it."""

    def __init__(self, credentials=None, tls=None):
        self.schemas, self.subjects, self.outage = [], {}, None
        self._authorization = credentials and f"Basic {base64.b64encode(credentials.encode()).decode()}"
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
                steps = [unquote(step) for step in urlsplit(self.path).path.strip("/").split("/")]
                status, answer = registry._answer(self.command, steps, body, self.headers["Authorization"])
                self.send_response(status)
                self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://{HOST}:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def client(self, **properties):
        return SchemaRegistryClient({"url": self.url, **properties})

    def register(self, subject, schema):
        """Returns its id."""
        if schema not in self.schemas:
            self.schemas.append(schema)
        number, versions = self.schemas.index(schema) + 1, self.subjects.setdefault(subject, [])
        if number not in versions:
            versions.append(number)
        return number

    def _answer(self, method, steps, body, authorization):
        if self.outage or authorization != self._authorization:
            return self.outage or 401, {"error_code": self.outage or 401, "message": "No"}
        match method, steps:
            case "POST", ["subjects", subject, *_]:
                number = self.register(subject, body)
                return 200, self._version(subject, self.subjects[subject].index(number) + 1)
            case "GET", ["subjects", subject, "versions", version]:
                return 200, self._version(subject, int(version))
            case "GET", ["schemas", "ids", number]:
                if 0 < int(number) <= len(self.schemas):
                    return 200, self.schemas[int(number) - 1]
                return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _version(self, subject, version):
        number = self.subjects[subject][version - 1]
        return self.schemas[number - 1] | {"subject": subject, "version": version, "id": number}
