import socket

import pytest

from fleeting.app.live.markers import MarkerPort
from fleeting.errors import FleetingError


def test_a_stimulus_program_cannot_connect_before_the_recording_starts():
    with MarkerPort(0, print) as port:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(port.server_address, 5)
        port.server_activate()
        socket.create_connection(port.server_address, 5).close()
        with pytest.raises(FleetingError, match="Choose another --marker-port"):
            MarkerPort(port.server_address[1], print)
