"""One loopback server for every Google service. Storage is the real emulator; the rest are our fakes."""

import json
import logging
import re
import socket
import sys
import threading
from dataclasses import dataclass
from functools import partial
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from gcp_storage_emulator.handlers.buckets import create_bucket
from gcp_storage_emulator.server import RequestHandler, Router
from gcp_storage_emulator.storage import Storage
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage
from google.cloud.artifactregistry_v1 import Repository

from tests.fakes.cloud_logging import FakeLogging
from tests.fakes.replies import Refusal
from tests.fakes.vertex import FakeVertex
from tests.fakes.workbench import FakeWorkbench

logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)

PROJECT = "demo-project"
BUCKET = f"{PROJECT}-submit-us-central1"


@dataclass
class Fault:
    """A status of None drops the connection. With `after`, the request takes effect first."""

    status: int | None
    message: str = "injected"
    after: bool = False


class _Handler(RequestHandler):
    def __init__(self, fake, *args):
        self.fake = fake
        super().__init__(fake.storage, *args)

    def _reply(self, status, body):
        if status is None:
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        data = json.dumps(body if status == 200 else {"error": {"code": status, "message": body}}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _serve(self):
        fake, url = self.fake, urlsplit(self.path)
        path = unquote(url.path)
        fake.requests.append((self.command, path, self.headers.get("Authorization")))
        fault = fake.fault_for(self.command, path)
        is_new_bucket = (self.command, path) == ("POST", "/storage/v1/b")
        if not fault and not is_new_bucket and not path.startswith(("/v1/", "/v2/")):
            with fake.storage_lock:
                return Router(self).handle(self.command)
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode()
        try:
            if not fault or fault.after:
                answer = fake.route(self.command, path, dict(parse_qsl(url.query)), body)
        except Refusal as refusal:
            return self._reply(refusal.status, refusal.message)
        return self._reply(fault.status, fault.message) if fault else self._reply(200, answer)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):  # tests kill clients in mid-request
            super().handle_error(request, address)


class FakeGoogle:
    def __init__(self, scratch):
        self.storage, self.storage_lock = Storage(use_memory_fs=True), threading.RLock()
        self.requests, self.repositories = [], set()
        self.chaos = lambda method, path: None
        self._faults = []
        self._server = _Server(("127.0.0.1", 0), partial(_Handler, self))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.client = storage.Client(PROJECT, AnonymousCredentials(), client_options={"api_endpoint": self.url})
        self.logging, self.workbench, self.vertex = FakeLogging(), FakeWorkbench(), FakeVertex(self, scratch)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.vertex.close()
        self._server.shutdown()
        self._server.server_close()

    def fail(self, method, pattern, status, message="injected", *, times=1, after=False):
        self._faults += [(method, pattern, Fault(status, message, after))] * times

    def fault_for(self, method, path):
        for entry in self._faults:
            if entry[0] == method and re.search(pattern=entry[1], string=path):
                self._faults.remove(entry)
                return entry[2]
        return self.chaos(method, path)

    def count(self, method, pattern):
        return sum(verb == method and bool(re.search(pattern, path)) for verb, path, _ in self.requests)

    def add_bucket(self, name=BUCKET, location="us-central1"):
        with self.storage_lock:
            if not create_bucket(name, self.storage):
                raise Refusal(409, "That bucket exists.")
            self.storage.buckets[name]["location"] = location.upper()
            return self.storage.buckets[name]

    def blob(self, uri):
        return storage.Blob.from_uri(uri, self.client)

    def route(self, method, path, query, body):
        if path == "/storage/v1/b":
            return self.add_bucket(json.loads(body)["name"], json.loads(body).get("location", "US"))
        if path == "/v2/entries:list":
            return self.logging.list(body)
        name = path[4:]
        if path.startswith("/v2/"):
            return self.workbench.route(method, name, query, body)
        if "/repositories" not in name:
            return self.vertex.route(method, name, query, body)
        if method == "POST":
            assert Repository.from_json(body).format_.name == "DOCKER"
            name = f"{name}/{query['repositoryId']}"
            self.repositories.add(name)
            response = {"@type": "type.googleapis.com/google.devtools.artifactregistry.v1.Repository", "name": name}
            return {"name": "operations/1", "done": True, "response": response}
        if name not in self.repositories:
            raise Refusal(404, "Requested entity was not found.")
        return {"name": name, "format": "DOCKER"}
