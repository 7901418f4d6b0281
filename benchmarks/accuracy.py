"""Scores fleeting beside the optical-flow spotter: python -m benchmarks.accuracy FOLDER [--delays]

FOLDER holds videos and a truth.csv, as `fleeting simulate` writes them. The flow spotter is tuned on the very videos
that it is scored on, so its figure is its best case.
"""

import argparse
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import flow_spotter
from fleeting.analysis.events import EventState, match_by_overlap
from fleeting.app.engine import Engine
from fleeting.camera.files.video import VideoFile

FRAMES_PER_PUSH = 64


def record_announcements(engine, path, frames_per_push):
    """Return every event that the pipeline announces, each with the time of the newest frame that it had by then."""
    announcements = []
    with VideoFile(path) as video:
        pipeline = engine.make_pipeline(video.fps)
        now_s = 0
        for chunk in video.chunks():
            for start in range(0, len(chunk.ids), frames_per_push):
                part = chunk.part(slice(start, start + frames_per_push))
                now_s = part.times_s[-1]
                announcements += [(event, now_s) for event in pipeline.push(part).events]
        announcements += [(event, now_s) for event in pipeline.finish().events]
    return announcements


def select_final_micro(announcements):
    return [(event, at_s) for event, at_s in announcements if event.state is EventState.FINAL and event.kind == "micro"]


def score(truths, detections, minutes):
    """Return F1, recall and the false-alarm rate. `truths` and `detections` hold a list of events for each video."""
    hits = sum(len(match_by_overlap(truth, found)) for truth, found in zip(truths, detections, strict=True))
    true_count = sum(map(len, truths))
    detected_count = sum(map(len, detections))
    return {
        "f1": 2 * hits / max(true_count + detected_count, 1),
        "recall": hits / max(true_count, 1),
        "false a minute": (detected_count - hits) / minutes,
    }


def measure_delays(truths, announcements_by_video):
    """Return how late the alerts and the final events come, and the fraction of alerts that are withdrawn."""
    alert_delays_s = []
    final_delays_s = []
    for truth, announcements in zip(truths, announcements_by_video, strict=True):
        alert_times_s = {event.id: at_s for event, at_s in announcements if event.state is EventState.PROVISIONAL}
        finals = select_final_micro(announcements)
        for true_index, final_index in match_by_overlap(truth, [event for event, _ in finals]).items():
            event, final_s = finals[final_index]
            alert_s = alert_times_s.get(event.id, final_s)  # with no alert, the final event is the first news
            alert_delays_s.append(alert_s - truth[true_index].apex_start_s)
            final_delays_s.append(final_s - truth[true_index].offset_s)
    states = [event.state for announcements in announcements_by_video for event, _ in announcements]
    return {
        "ms from the apex's start to the alert": 1000 * np.median(alert_delays_s),
        "ms from the offset to the event": 1000 * np.median(final_delays_s),
        "share of alerts withdrawn": states.count(EventState.WITHDRAWN) / states.count(EventState.PROVISIONAL),
    }


def measure_flow(engine, path):
    """Return the flow spotter's displacements for a video, and their samples per second."""
    with VideoFile(path) as video:
        frames = (frame for chunk in video.chunks() for frame in chunk.upright())
        return flow_spotter.measure_displacements(frames, video.fps, engine.landmarker)


def score_flow_spotter(truths, flows, minutes):
    """Return the scores of the tuning that has the best F1. `flows` holds each video's `measure_flow`."""

    @cache  # many tunings share their peaks
    def find_peaks(video, smoothing_s, by_noise):
        displacements, rate = flows[video]
        return flow_spotter.find_peaks(displacements, rate, smoothing_s, by_noise)

    scores = []
    for tuning in flow_spotter.list_tunings():
        detections = []
        for video, (_, rate) in enumerate(flows):
            peaks = find_peaks(video, tuning.smoothing_s, tuning.by_noise)
            detections.append(flow_spotter.spot(peaks, rate, tuning))
        scores.append(score(truths, detections, minutes))
    return max(scores, key=lambda figures: figures["f1"])


def print_figures(name, figures):
    print(f"{name}: " + ", ".join(f"{key} {value:.3g}" for key, value in figures.items()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--delays", action="store_true", help="feed one frame at a time, and time the alerts")
    arguments = parser.parse_args()
    table = pd.read_csv(arguments.folder / "truth.csv", dtype={"video": str})
    engine = Engine()
    paths = sorted(path for path in arguments.folder.iterdir() if path.stem in set(table.video))
    micro = table[table.kind == "micro"]
    truths = [list(micro[micro.video == path.stem].itertuples()) for path in paths]

    flows = [measure_flow(engine, path) for path in paths]
    minutes = sum(len(displacements) / rate for displacements, rate in flows) / 60
    print_figures("optical flow", score_flow_spotter(truths, flows, minutes))

    frames_per_push = 1 if arguments.delays else FRAMES_PER_PUSH
    announcements_by_video = [record_announcements(engine, path, frames_per_push) for path in paths]
    detections = [[event for event, _ in select_final_micro(announcements)] for announcements in announcements_by_video]
    print_figures("fleeting", score(truths, detections, minutes))
    if arguments.delays:
        print_figures("delays", measure_delays(truths, announcements_by_video))


if __name__ == "__main__":
    main()
