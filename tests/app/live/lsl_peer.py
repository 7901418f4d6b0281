"""Runs a session beside a stimulus program and a recorder of LSL, inside a new network namespace."""

import fcntl
import json
import socket
import struct
import sys
from pathlib import Path

import numpy as np
import pylsl

import fleeting


def raise_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up and running


def open_inlet(name):
    return pylsl.StreamInlet(pylsl.resolve_byprop("name", name, timeout=5)[0], recover=False)


def describe_stream(inlet):
    info = inlet.info(5)
    channels = zip(info.get_channel_labels(), info.get_channel_types(), info.get_channel_units(), strict=True)
    return {"rate": info.nominal_srate(), "channels": list(channels)}


def main(video, out):
    raise_loopback()
    stimuli = pylsl.StreamOutlet(pylsl.StreamInfo("stimuli", "Markers", 1, 0, "string", "stimuli"))
    with fleeting.Session(Path(video), out=out, lsl=True) as session:
        events = open_inlet("fleeting events")
        clock = open_inlet("fleeting clock")
        signals = open_inlet("fleeting signals")
        events.open_stream(5)
        signals.open_stream(5)
        signal_stream = describe_stream(signals)
        assert stimuli.wait_for_consumers(5)
        marked = pylsl.local_clock() - 0.25
        stimuli.push_sample(["question 1"], marked)
        (time_s,), stamp = clock.pull_sample(5)
        received = []
        samples = []
        stamps = []
        for event in session:
            new_samples, new_stamps = signals.pull_chunk(max_samples=1000)
            samples += new_samples
            stamps += new_stamps
            while event.kind == "macro" and not (received and received[-1][0]["kind"] == "macro"):
                (text,), at = events.pull_sample(5)
                received.append((json.loads(text), at))
    np.savez(Path(out) / "signals.npz", samples=samples, stamps=stamps, session=session.read_signals())
    report = {"folder": str(session.folder), "events": received, "clock": [time_s, stamp], "marked": marked}
    print(json.dumps(report | signal_stream))


if __name__ == "__main__":
    main(*sys.argv[1:])
