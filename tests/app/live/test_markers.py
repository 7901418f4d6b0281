import socket
from unittest.mock import Mock

import numpy as np
import pytest

from fleeting.analysis.signals.columns import SIGNAL_COLUMNS
from fleeting.app.live.markers import MarkerPort, _SignalOutlet
from fleeting.errors import FleetingError


def test_a_stimulus_program_cannot_connect_before_the_recording_starts():
    with MarkerPort(0, print) as port:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(port.server_address, 5)
        port.server_activate()
        socket.create_connection(port.server_address, 5).close()
        with pytest.raises(FleetingError, match="Choose another --marker-port"):
            MarkerPort(port.server_address[1], print)


def test_lost_frames_are_sent_as_nan_unless_the_gap_is_long():
    pylsl = Mock()
    outlet = _SignalOutlet(pylsl, 100, "test")
    for times_s in [0, 0.011], [0.02], [0.05, 100]:
        outlet.send(np.array(times_s), np.ones((len(times_s), len(SIGNAL_COLUMNS)), np.float32), offset_s=7)
    samples, stamps = zip(*(call.args for call in pylsl.StreamOutlet().push_sample.call_args_list), strict=True)
    assert stamps == pytest.approx([7, 7.011, 7.02, 7.03, 7.04, 7.05, 107])
    assert np.isnan(samples).all(1).tolist() == [False, False, False, True, True, False, False]
