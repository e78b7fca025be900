"""A package index on loopback, for one run of pip. It lists for each name only the files that the `Router` allows.

pip merges all of its indexes and takes the highest version, so it cannot be given uv's indexes themselves.
"""

from __future__ import annotations

import contextlib
import html
import secrets
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any, Iterator
from urllib.parse import unquote, urlsplit

from extinstall._util.network import link_hash
from extinstall.environment.routing import Router
from extinstall.environment.uv_settings import UvIndex


@contextlib.contextmanager
def serving(router: Router, errors: list[Exception]) -> Iterator[str]:
    """Yield the index's URL. Why a name could not be looked up is added to `errors`, since pip would not tell."""
    secret = secrets.token_hex(16)  # The links hold logins, and other users can reach this port.

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            given, _, name = unquote(self.path).strip("/").partition("/")
            if not secrets.compare_digest(given.encode(), secret.encode()):
                return self.send_error(404)
            try:
                page = "\n".join(_anchor(x, place) for place in router.places(name) for x in router.files(place, name))
            except Exception as error:  # It is raised again in the main thread.
                errors.append(error)
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(f"<!DOCTYPE html>\n{page}".encode())

        def log_message(self, *_: Any) -> None:
            pass

    with TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/{secret}"
        finally:
            server.shutdown()


def _anchor(link: Any, index: UvIndex) -> str:
    """A file's entry (PEP 503). The index's login goes only to the index's own host."""
    own, url = urlsplit(index.url), urlsplit(link.url_without_fragment)
    if (url.scheme, url.netloc) == (own.scheme, own.netloc.rpartition("@")[2]):
        url = url._replace(netloc=own.netloc)
    attributes = {
        "href": url._replace(fragment="=".join(link_hash(link) or ())).geturl(),
        "data-requires-python": link.requires_python,
        "data-yanked": link.yank_reason,
        "data-core-metadata": "true" if link.dist_info_metadata else None,
    }
    pairs = (f'{key}="{html.escape(value)}"' for key, value in attributes.items() if value is not None)
    return f"<a {' '.join(pairs)}>{html.escape(link.filename)}</a>"
