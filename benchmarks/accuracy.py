"""Scores fleeting beside the optical-flow spotter: python -m benchmarks.accuracy FOLDER [--delays]

FOLDER holds videos and a truth.csv, as `fleeting simulate` writes them. The flow spotter is tuned on the very videos
that it is scored on, so its figure is its best case.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import flow_spotter
from fleeting.analysis.events import EventState, match_by_overlap
from fleeting.app.engine import Engine
from fleeting.camera.files.video import VideoFile


def announcements(engine, path, frames_a_push):
    """Every event as it is announced, with the time of the newest frame that the pipeline had then."""
    with VideoFile(path) as video:
        pipeline = engine.pipeline(video.fps)
        now_s = 0
        for chunk in video.chunks():
            for start in range(0, len(chunk.ids), frames_a_push):
                part = chunk.part(slice(start, start + frames_a_push))
                now_s = part.times_s[-1]
                yield from ((event, now_s) for event in pipeline.push(part).events)
        yield from ((event, now_s) for event in pipeline.finish().events)


def score(truths, founds, minutes):
    hits = sum(len(match_by_overlap(truth, found)) for truth, found in zip(truths, founds, strict=True))
    true = sum(map(len, truths))
    found = sum(map(len, founds))
    return {
        "f1": 2 * hits / max(true + found, 1),
        "recall": hits / max(true, 1),
        "false a minute": (found - hits) / minutes,
    }


def delays(truths, logs):
    alerts = []
    finals = []
    for truth, log in zip(truths, logs, strict=True):
        raised = {event.id: at for event, at in log if event.state is EventState.PROVISIONAL}
        found = [(event, at) for event, at in log if event.state is EventState.FINAL and event.kind == "micro"]
        for i, j in match_by_overlap(truth, [event for event, _ in found]).items():
            event, at = found[j]
            alerts.append(
                raised.get(event.id, at) - truth[i].apex_start_s
            )  # with no alert, the event is the first word
            finals.append(at - truth[i].offset_s)
    states = [event.state for log in logs for event, _ in log]
    return {
        "ms from the apex's start to the alert": 1000 * np.median(alerts),
        "ms from the offset to the event": 1000 * np.median(finals),
        "share of alerts withdrawn": states.count(EventState.WITHDRAWN) / states.count(EventState.PROVISIONAL),
    }


def show(name, figures):
    print(f"{name}: " + ", ".join(f"{key} {value:.3g}" for key, value in figures.items()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--delays", action="store_true", help="feed one frame at a time, and time the alerts")
    arguments = parser.parse_args()
    table = pd.read_csv(arguments.folder / "truth.csv", dtype={"video": str})
    engine = Engine()
    paths = sorted(path for path in arguments.folder.iterdir() if path.stem in set(table.video))
    truths = [list(table[(table.video == path.stem) & (table.kind == "micro")].itertuples()) for path in paths]

    traces = []
    for path in paths:
        with VideoFile(path) as video:
            traces.append(
                flow_spotter.traces(
                    (f for chunk in video.chunks() for f in chunk.upright()), video.fps, engine.landmarker
                )
            )
    minutes = sum(len(trace) / rate for trace, rate in traces) / 60
    peaks = {}
    scores = []
    for tuning in flow_spotter.tunings():
        if (key := (tuning.smoothing_s, tuning.by_noise)) not in peaks:
            peaks[key] = [(flow_spotter.peaks(trace, rate, *key), rate) for trace, rate in traces]
        scores.append(score(truths, [flow_spotter.spot(found, rate, tuning) for found, rate in peaks[key]], minutes))
    show("optical flow", max(scores, key=lambda figures: figures["f1"]))

    logs = [list(announcements(engine, path, 1 if arguments.delays else 64)) for path in paths]
    founds = [[event for event, _ in log if event.state is EventState.FINAL and event.kind == "micro"] for log in logs]
    show("fleeting", score(truths, founds, minutes))
    if arguments.delays:
        show("delays", delays(truths, logs))


if __name__ == "__main__":
    main()
