"""A site on localhost, and the options that keep Chromium to it."""

import contextlib
import http.server
import threading

# Whatever it is told, Chromium looks up a few hosts of its own. Here no name resolves.
OFFLINE = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextlib.contextmanager
def serving(page_at):
    """`page_at(path)` gives each page. The server has its `url`, and the paths that were asked for in `visits`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.visits.add(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(page_at(self.path).encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.visits = f"http://127.0.0.1:{server.server_port}", set()
        server.handle_error = lambda *_: None  # a killed browser resets its connections
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
