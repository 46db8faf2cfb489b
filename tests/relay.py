"""A private port on this host that leads to a socket in a rig, which has no network of its own."""

import socket
import threading
from contextlib import suppress


class Relay:
    """`sent` counts the bytes that went in. While `flowing` is clear, bytes stop and nothing says so."""

    def __init__(self, path):
        self._path, self._connections = str(path), []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.sent, self.refusing = self._listener.getsockname()[1], 0, False
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._connections:
            _end(self._connections.pop())

    def close(self):
        _end(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self.refusing or far.connect_ex(self._path):
                    _end(near, far)
                    continue
                self._connections += [near, far]
                threading.Thread(target=self._pump, args=(near, far, True), daemon=True).start()
                threading.Thread(target=self._pump, args=(far, near, False), daemon=True).start()

    def _pump(self, source, sink, inward):
        with suppress(OSError):
            while (data := source.recv(1 << 18)) and self.flowing.wait():
                self.sent += len(data) * inward
                sink.sendall(data)
        self.flowing.wait()
        _end(source, sink)


def _end(*connections):
    for connection in connections:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        connection.close()
