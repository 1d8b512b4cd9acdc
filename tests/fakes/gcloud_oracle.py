"""Prints the request that `gcloud ai ARGS...` sends, and how long it took. Run it under `unshare -n`."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer


class Recorder(BaseHTTPRequestHandler):
    body = None

    def do_POST(self):
        Recorder.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        name = self.path.partition("?")[0].removeprefix("/v1/")
        self.wfile.write(json.dumps({"name": f"{name}/1", "state": "JOB_STATE_PENDING"}).encode())

    def log_message(self, *_):
        pass


def main(folder, *arguments):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    routes = subprocess.run(["ip", "route"], capture_output=True, check=True).stdout
    assert not routes, f"{socket.gethostname()} has a network here; use unshare -n"
    server = HTTPServer(("127.0.0.1", 0), Recorder)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {
        "CLOUDSDK_CONFIG": folder,
        "CLOUDSDK_CORE_PROJECT": "demo",
        "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_AIPLATFORM": f"http://127.0.0.1:{server.server_port}/",
    }
    command, start = ["gcloud", "ai", *arguments, "--region=us-central1"], time.perf_counter()
    subprocess.run(command, env=os.environ | settings, check=True, stdout=sys.stderr)
    print(json.dumps({"body": Recorder.body, "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
