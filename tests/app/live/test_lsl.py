"""Senders of LSL markers that misbehave. LSL broadcasts, so they run as this module, in a network of only loopback."""

import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

import pytest


def test_no_marker_is_lost_or_doubled_when_its_sender_exits_and_comes_back():
    in_namespace = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*in_namespace, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    done = subprocess.run(
        [*in_namespace, sys.executable, "-m", __name__],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[3],
        timeout=90,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ["start caf\ufffd", "answer", "end", "again", "last"]


def main():
    import pylsl

    from fleeting.app.live.markers import Lsl
    from fleeting.app.live.threads import ThreadSupervisor
    from tests.app.live.lsl_peer import raise_loopback

    raise_loopback()
    texts = []
    notices = SimpleQueue()
    may_mark = threading.Event()
    ended = threading.Event()

    def mark(text, *_):
        may_mark.wait()  # as on a busy computer
        texts.append(text)

    def start_sender():
        outlet = pylsl.StreamOutlet(pylsl.StreamInfo("stimuli", "Markers", 1, 0, "string", "stimuli"))
        while not notices.get(timeout=20).startswith("Recording"):
            pass
        return outlet

    lsl = Lsl(mark, notices.put)
    threads = ThreadSupervisor(notices.put)
    listener = threads.spawn("LSL", lambda: lsl.listen(ended, threads.spawn))
    outlet = start_sender()
    for text in "start café".encode("cp1252"), "answer", "end":
        outlet.push_sample([text])
    ended.wait(0.3)
    del outlet
    ended.wait(0.3)
    may_mark.set()
    outlet = start_sender()
    ended.wait(2)  # for the first inlet to find it too
    may_mark.clear()
    for text in "again", "last":
        outlet.push_sample([text])
    ended.wait(0.3)
    ended.set()
    may_mark.set()
    listener.join()
    assert not threads.problems
    print(json.dumps(texts))


if __name__ == "__main__":
    main()
