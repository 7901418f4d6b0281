"""Pairing stored results with the videos of a table of true events."""

import json
import shutil

from fleeting.storage.corpora.ground_truth import ResultsToScore
from tests.test_stored import STORED


def test_videos_of_one_name_are_told_apart_by_their_folders(tmp_path):
    for person in "ann", "bob":
        folder = shutil.copytree(STORED / "results" / "sitting", tmp_path / "results" / person)
        run = json.loads((folder / "run.json").read_text())
        run |= {"input": "sitting.mp4", "input_path": f"D:\\study\\{person}\\sitting.mp4"}
        (folder / "run.json").write_text(json.dumps(run))
    table = tmp_path / "events.csv"
    table.write_text("video,onset_s,offset_s\nBob/sitting.mp4,0.2,0.4\nsitting.mp4,0.2,0.4\n.,0.2,0.4\n")

    corpus, _ = ResultsToScore(tmp_path / "results").pair_with_truth(table, fps=None)
    assert [(video.info.path.name, len(video.micros)) for video in corpus.videos] == [("bob", 1), ("ann", 0)]
    assert corpus.problems == [
        "events.csv, row 3: 2 results folders are of sitting.mp4.",
        "events.csv, row 4: . is not a video's name.",
    ]
