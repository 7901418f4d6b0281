"""Takes markers from other programs on this computer: a line of text each, answered with `ok`."""

import socketserver
import sys
from collections.abc import Callable
from contextlib import suppress

from fleeting.app.live.crew import SessionError
from fleeting.storage.markers import MAX_CHARACTERS


class _Sender(socketserver.StreamRequestHandler):
    server: "MarkerPort"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            while line := self.rfile.readline(4 * MAX_CHARACTERS + 8):
                try:
                    self.server.mark(line.decode(errors="replace").strip())
                except (SessionError, ValueError) as error:
                    self.wfile.write(f"error: {error}\n".encode())
                    return
                self.wfile.write(b"ok\n")


class MarkerPort(socketserver.ThreadingTCPServer):
    """It refuses connections until `server_activate`, so that no stimulus is shown before the recording starts."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # where it would let two sessions share the port

    def __init__(self, port: int, mark: Callable[[str], None]) -> None:
        self.mark = mark
        super().__init__(("127.0.0.1", port), _Sender, bind_and_activate=False)
        try:
            self.server_bind()
        except (OSError, OverflowError) as error:
            self.server_close()
            raise ValueError(f"Port {port} cannot take markers ({error}). Choose another --marker-port.") from error
