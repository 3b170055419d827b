"""A TCP relay that fails the ways an uplink does."""

import socket
import threading
from contextlib import suppress

from .rig import HOST, free_port


class Relay:
    """Stands in front of `peer`, a broker or a Modbus server. Give the agent the relay's `url`."""

    def __init__(self, rig, peer):
        self.port, self._peer_port = free_port(), peer.port
        self.url = peer.url.replace(f":{peer.port}", f":{self.port}")
        self.connections = 0
        self._accepts = self._passes_requests = self._passes_replies = True
        self._sockets = []
        self._listener = rig.enter_context(socket.create_server((HOST, self.port)))
        rig.callback(self.cut)
        rig.callback(_hang_up, self._listener)
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Closes every connection, and each new one at once."""
        self._accepts = False
        while self._sockets:
            _hang_up(self._sockets.pop())

    def silence(self, requests=True, replies=True):
        """Keeps connections open but loses their bytes, in the given directions."""
        self._passes_requests, self._passes_replies = not requests, not replies

    def restore(self):
        """Works again, for new connections: the old ones have lost bytes."""
        self.cut()
        self._accepts = self._passes_requests = self._passes_replies = True

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near, socket.create_connection((HOST, self._peer_port)) as far:
            self._sockets.append(near)
            if not self._accepts:
                return
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._pass_replies, args=(far, near), daemon=True)
            back.start()
            _pump(near, far, lambda: self._passes_requests)
            _hang_up(far)
            back.join()

    def _pass_replies(self, far, near):
        _pump(far, near, lambda: self._passes_replies)
        # A silent link loses the peer's hang-up too.
        if self._passes_replies:
            _hang_up(near)


def _pump(source, target, passes):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            if passes():
                target.sendall(data)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
