"""A file server on loopback that can be told to fail."""

import functools
import http.server
import threading


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        planned = next((faults for end, faults in self.server.faults.items() if self.path.endswith(end)), [])
        fault = planned.pop(0) if planned else None
        if fault is None:
            super().do_GET()
        elif isinstance(fault, int):
            self.send_error(fault)
        else:  # "garbage" is a whole answer with the wrong bytes; "cut" stops short of its length.
            self.send_response(200)
            self.send_header("Content-Length", "7" if fault == "garbage" else "7000")
            self.end_headers()
            self.wfile.write(b"garbage")

    def log_message(self, *arguments):
        pass


def serve(root):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=str(root)))
    server.root, server.url = root, f"http://127.0.0.1:{server.server_port}"
    server.requests = []
    #: For the end of a path, what to do on each of the next requests.
    server.faults = {}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
