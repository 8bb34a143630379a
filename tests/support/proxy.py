"""What can stand between a store and the tests' own server, on loopback: a faulty network, or pgbouncer."""

import contextlib
import select
import shutil
import socket
import subprocess
import threading

import pytest

from tests.support import eventually
from tests.support.postgres import PASSWORD, as_ordinary_user, free_port, server_folder


def at_port(url, server, port):
    return url.replace(f":{server.port}/", f":{port}/")


class Link:
    """One client's connection to the server."""

    def __init__(self, client, server):
        self.client, self.server = client, server
        self.silent = False  # nothing gets through any more, not even that an end has closed
        self.close_at_answer = False

    def close(self):
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, server, url):
        self._server = server
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = at_port(url, server, self.port)
        self._links, self._threads = [], []
        self._is_cut, self._trap = False, None
        self.sends = 0  # by clients; each is at most one round trip

    def __enter__(self):
        self._acceptor = threading.Thread(target=self._accept)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self.reset()
        for thread in self._threads:
            thread.join()
        for end in (self._listener, *(end for link in self._links for end in (link.client, link.server))):
            end.close()

    def cut(self):
        """Like a cable: neither end is told."""
        self._is_cut = True
        for link in self._links:
            link.silent = True

    def mend(self):
        """New connections work. Those that were cut stay silent."""
        self._is_cut = False

    def reset(self):
        """Close every connection."""
        for link in self._links:
            link.close()

    def fail_at(self, marker, how):
        """Once, when a client sends `marker`: close "before" it arrives, "after" it has been served, or "hang"."""
        self._trap = marker, how

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                link = Link(client, socket.create_connection(("127.0.0.1", self._server.port)))
                self._links.append(link)
                link.silent = self._is_cut
                self._threads.append(threading.Thread(target=self._carry, args=(link,)))
                self._threads[-1].start()

    def _carry(self, link):
        with contextlib.suppress(OSError):
            while True:
                source = select.select([link.client, link.server], [], [])[0][0]
                if not (data := source.recv(65536)) or link.silent:
                    break
                if source is link.client:
                    self.sends += 1
                    link.server.sendall(self._spring_trap(link, data))
                elif link.close_at_answer:
                    link.server.shutdown(socket.SHUT_WR)  # a batch has several answers; let it be served to its end
                    while link.server.recv(65536):
                        pass
                    break
                else:
                    link.client.sendall(data)
        if not link.silent:
            link.close()

    def _spring_trap(self, link, data):
        """Returns the part of `data` that gets through."""
        if not (self._trap and self._trap[0] in data):
            return data
        (marker, how), self._trap = self._trap, None
        if how == "before":
            raise ConnectionResetError
        link.silent, link.close_at_answer = how == "hang", how == "after"
        return data.partition(marker)[0] if link.silent else data


@contextlib.contextmanager
def pgbouncer(server, url, backends):
    """Yields `url` as it is through a pooler in transaction mode."""
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer") or pytest.skip("no pgbouncer")
    folder, port = server_folder(), free_port()
    (folder / "users").write_text(f'"tester" "{PASSWORD}"\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = plain\n"
        f"auth_file = users\npool_mode = transaction\ndefault_pool_size = {backends}\nserver_round_robin = 1\n"
    )

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=folder, **as_ordinary_user()) as process:
        try:
            eventually(listens)
            yield at_port(url, server, port)
        finally:
            process.kill()
            shutil.rmtree(folder)
