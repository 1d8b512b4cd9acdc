"""Who may connect. Each process makes its own key, which never leaves it, and puts its certificate in the bucket.

So the peers are those who can write in the job's folder, and there is no secret to hand round or to leak.
"""

import contextlib
import datetime
import json
import secrets
import ssl
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed.security import Security

from submitter.backends.packed.site import Site, despite_outages
from submitter.errors import SubmitError

PRIMARY = "primary"
_LOOK_SECONDS = 0.5


def worker_name(rank: int) -> str:
    return f"worker-{rank}"


def _new_identity() -> tuple[str, str]:
    """A key, and a certificate for it. Its name is unique, since that is what certificates are looked up by."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, secrets.token_hex(16))])
    since, until = now - datetime.timedelta(days=1), now + datetime.timedelta(days=3650)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), since, until)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private.decode(), builder.sign(key, hashes.SHA256()).public_bytes(pem).decode()


def _context(side: Any, key: str, certificate: str) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    with tempfile.NamedTemporaryFile("w") as file:  # ssl takes a key only from a file
        file.write(key + certificate)
        file.flush()
        context.load_cert_chain(file.name)
    context.load_verify_locations(cadata=certificate)
    return context


class Peers(Security):
    """Dask's TLS settings, with a list of trusted certificates that grows while it runs."""

    def __init__(self, site: Site, name: str) -> None:
        Security.__init__(self, require_encryption=True)
        key, self._certificate = _new_identity()
        self._listening = _context(ssl.PROTOCOL_TLS_SERVER, key, self._certificate)
        self._calling = _context(ssl.PROTOCOL_TLS_CLIENT, key, self._certificate)
        self._site, self._name, self._objects = site, name, site.objects(attempts=1)
        self._trusted: set[str] = set()
        self.ports: dict[str, int] = {}  # of those that listen

    def get_listen_args(self, role: str) -> dict[str, Any]:
        # Without a default host, Dask finds one by opening a socket to a public address.
        return {"ssl_context": self._listening, "require_encryption": True, "default_host": "127.0.0.1"}

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return {"ssl_context": self._calling, "require_encryption": True, "extra_conn_args": {}}

    def _uri(self, name: str) -> str:
        return self._site.uri(f"peers/{self._site.assignment.rental}/{name}.json")

    def introduce(self, port: int = 0) -> None:
        content = json.dumps({"certificate": self._certificate, "port": port}).encode()
        despite_outages(lambda: self._objects.write(self._uri(self._name), content, over=None))

    def _meet(self, name: str) -> None:
        with contextlib.suppress(SubmitError, ValueError, LookupError, ssl.SSLError):  # it is looked for again
            found = json.loads(self._objects.read(self._uri(name)) or "")
            if (certificate := found["certificate"]) not in self._trusted:
                for context in (self._listening, self._calling):
                    context.load_verify_locations(cadata=certificate)
                self._trusted.add(certificate)
                self.ports[name] = int(found["port"])

    def look_out_for(self, missing: Callable[[], Iterable[str]]) -> None:
        """A process that is started again has a new key, so each is looked for whenever it is not connected."""

        def look() -> None:
            while True:
                for name in missing():
                    self._meet(name)
                time.sleep(_LOOK_SECONDS)

        threading.Thread(target=look, daemon=True).start()
