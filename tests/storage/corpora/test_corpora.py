"""Made-up corpora in the layouts, and with the quirks, of the real ones."""

import csv
import json
import re
from dataclasses import replace

import cv2
import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fleeting
from fleeting.analysis.action_units import BOTH_SIDES, format_units, parse_annotation
from fleeting.analysis.coding import CodedEvent, ReviewStatus, Timebase
from fleeting.analysis.evaluation.corpus import apply_protocol
from fleeting.storage.corpora.detect import load_corpus, read_megc_list
from fleeting.storage.files import StorageError
from fleeting.storage.results_reader import ResultsFolder
from fleeting.storage.reviews import Review

IMAGE = cv2.imencode(".png", np.zeros((40, 40), np.uint8))[1].tobytes()


def write_frames(folder, pattern, numbers, every=17):
    """Write only the ends of a series and a few images between, since a corpus may lack frames."""
    folder.mkdir(parents=True)
    for number in {*numbers[:3], *numbers[::every], numbers[-1]}:
        (folder / pattern.format(number)).write_bytes(IMAGE)
    for litter in "Thumbs.db", "._" + pattern.format(9999):
        (folder / litter).write_bytes(b"")


def write_workbook(path, **tabs):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in tabs.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def list_annotations(corpus):
    """Return each annotation's video, kind, onset and offset in the corpus's own frames, action units and label."""
    listed = []
    for video in corpus.videos:
        info = video.info
        for annotation in video.annotations:
            if annotation.kind != "unsure":
                onset = round(info.first_number + annotation.onset_s * info.fps)
                offset = round(info.first_number + annotation.offset_s * info.fps)
                aus = format_units(annotation.actions)
                listed.append((video.name, annotation.kind, onset, offset, aus, annotation.label))
    return listed


@pytest.mark.parametrize(
    ("text", "units"),
    {
        "12": "12",
        "4+7+L10": "4+7+L10",
        "R4+R10": "R4+R10",
        "15A+17": "15+17",
        "A1B+A2C": "1+2",
        "10A/B": "10",
        "T23": "23",
        "12A+ref(24)": "12",
        "(R6 or R12) + R15": "R6+R15",
        "4(B/C)+7B": "4+7",
        "12B ?": "12",
        "4+glare": "4",
        "?": "",
        "L12+R12": "12",
        "au4, AU 07": "4+7",
        "12.0": "12",
    }.items(),
)
def test_coders_notes_give_their_units(text, units):
    assert format_units(parse_annotation(text)) == units


@given(st.dictionaries(st.integers(1, 99), st.sampled_from([(0,), (1,), BOTH_SIDES])))
def test_units_survive_being_spelt(actions):
    assert dict(parse_annotation(format_units(actions.items()))) == actions


CASME2 = [
    ["Subject", "Filename", None, "OnsetFrame", "ApexFrame", "OffsetFrame", None, "Action Units", "Estimated Emotion"],
    ["01", "EP02_01f", None, 46, 59, 86, None, 12, "happiness"],
    ["01", "EP03_02", None, "131", "/", "161", None, "?", "Others"],
    ["02", "EP02_01f", None, 9, 20, 105, None, "4+L10", "disgust"],
    ["02", "EP09_06", None, 46, 99, 86, None, "4", "disgust"],
    ["03", "EP01_01", None, 1, 5, 9, None, "4", "fear"],
]
CASME2_ANNOTATIONS = [
    ("1/ep02_01f", "micro", 46, 86, "12", "happiness"),
    ("1/ep03_02", "micro", 131, 161, "", "others"),
    ("2/ep02_01f", "micro", 9, 105, "4+L10", "disgust"),
]


@pytest.fixture
def casme2(tmp_path):
    root = tmp_path / "CASME II"
    for subject, name, _, onset, _, offset, *_ in CASME2[1:5]:
        write_frames(root / "Cropped" / f"sub{subject}" / name, "reg_img{}.jpg", range(int(onset), int(offset) + 1))
    write_frames(root / "CASME2-RAW" / "sub01" / "EP02_01f", "img{}.jpg", range(1, 291))
    write_workbook(
        root / "CASME2-ObjectiveClasses.xlsx", Sheet1=[["Subject", "Filename", "Objective Classes"], [1, "EP02_01f", 1]]
    )
    (root / "readme.txt").write_text("Do not pass on.")
    return root


def test_casme2(casme2):
    sheet = write_workbook(casme2 / "coding.xlsx", Sheet1=[[*CASME2[0], "Objective Classes"], *CASME2[1:]])
    corpus = load_corpus(casme2)
    assert (corpus.name, list_annotations(corpus)) == ("CASME II", CASME2_ANNOTATIONS)
    assert [video.info.path.parts[-3] for video in corpus.videos[:2]] == ["CASME2-RAW", "Cropped"]
    assert np.mean(corpus.videos[0].annotations[0].boundaries_s[1:3]) == pytest.approx((59 - 1) / 200, abs=0.01)
    assert [problem.split(":")[0] for problem in corpus.problems] == [
        f"coding.xlsx, tab Sheet1, row {n}" for n in (5, 6)
    ]
    assert "apex is outside" in corpus.problems[0]
    assert "EP01_01" in corpus.problems[1]
    assert list(corpus.sheet_digests) == ["coding.xlsx"]
    assert load_corpus(sheet) == corpus
    labels = [micro.label for micro in apply_protocol(corpus, "megc2019").micros]
    assert labels == ["positive", "", "negative"]


@pytest.mark.parametrize(
    ("separator", "encoding", "change"),
    [(",", "utf-8-sig", str), (";", "cp1252", str.upper), ("\t", "utf-16", str.lower), (",", "utf-8", " {} ".format)],
)
def test_a_sheet_saved_another_way_gives_the_same_corpus(casme2, separator, encoding, change):
    with (casme2 / "coding.csv").open("w", encoding=encoding, newline="") as file:
        rows = [["Codage révisé"], [], *CASME2[:2], [], [None] * 9, *CASME2[2:]]
        csv.writer(file, delimiter=separator).writerows([[change(str(c or "")) for c in row] for row in rows])
    assert list_annotations(load_corpus(casme2)) == CASME2_ANNOTATIONS


def test_no_sheet_and_two_sheets_are_refused(casme2):
    with pytest.raises(StorageError, match="not its sheet"):
        load_corpus(casme2)
    first = write_workbook(casme2 / "coding-2014.xlsx", Sheet1=CASME2)
    write_workbook(casme2 / "coding-2019.xlsx", Sheet1=CASME2)
    with pytest.raises(StorageError, match=r"2014.* and .*2019"):
        load_corpus(casme2)
    assert list_annotations(load_corpus(first)) == CASME2_ANNOTATIONS


@pytest.mark.parametrize("notes", [13, 0])
def test_samm(tmp_path, notes):
    header = "Subject,Filename,Inducement Code,Onset Frame,Apex Frame,Offset Frame,Duration,Micro,Action Units,Estimated Emotion,Objective Classes,Notes"  # noqa: E501
    rows = [
        ["006", "006_1_2", 1, 5562, 5588, 5632, "=F15-D15+1", "Micro - 1/2", "4(B/C)+7B", "Anger", 3],
        [11, "011_2_1", 2, 9990, 10010, 10040, "=F16-D16+1", "Micro - 1/2", "12A+ref(24)", "Happiness", 1, "blinks"],
    ]
    write_frames(tmp_path / "SAMM" / "006" / "006_1_2", "006_{:05}.jpg", range(5562, 5633))
    write_frames(tmp_path / "SAMM" / "011" / "011_2_1", "011_{:04}.jpg", range(9990, 10041))
    tab = [*[["Each of these lines is a note."]] * notes, header.split(","), *rows]
    write_workbook(tmp_path / "codes.xlsx", All=[header.split(","), rows[0]], MICRO_ONLY=tab)
    corpus = load_corpus(tmp_path)
    assert (corpus.name, corpus.problems) == ("SAMM", [])
    assert list_annotations(corpus) == [
        ("11/011_2_1", "micro", 9990, 10040, "12", "happiness"),
        ("6/006_1_2", "micro", 5562, 5632, "4+7", "anger"),
    ]


def test_samm_long_videos(tmp_path):
    rows = [
        [
            "Subject",
            "Filename",
            "Inducement Code",
            "Onset",
            "Apex",
            "Offset",
            "Duration",
            "Type",
            "Action Units",
            "Notes",
        ],
        ["006", "006_1_1", 1, 0, -1, 250, 251, "Macro", "12B ?"],
        ["006", "006_1_2", 1, 400.5, 420, 462.4, 63, "Micro - 1/2", "(R6 or R12) + R15"],
    ]
    for name in "006_1", "007_3":
        write_frames(tmp_path / "SAMM_longvideos" / name, name + "_{:04}.jpg", range(1, 701))
    write_workbook(tmp_path / "codes.xlsx", FACS_Movement_Only=[*[["A note"]] * 9, *rows])
    corpus = load_corpus(tmp_path)
    assert (corpus.name, [video.name for video in corpus.videos]) == ("SAMM Long Videos", ["6/006_1", "7/007_3"])
    assert list_annotations(corpus) == [
        ("6/006_1", "macro", 1, 250, "12", ""),
        ("6/006_1", "micro", 401, 462, "R6+R15", ""),
    ]


@pytest.mark.parametrize("as_text", [False, True])
def test_casme_squared(tmp_path, as_text):
    tabs = {
        "CASFEcode_final": [
            [1, "disgust1_1", 557, 572, 608, "4+10+14+15", "negative", "macro-expression", "anger"],
            [1, "disgust1_2", 700, 707, 0, 4, "negative", "micro-expression", "disgust"],
            [2, "anger1_1", 20, 25, 30, "R14", "others", "micro-expression", "anger"],
        ],
        "naming rule1": [[15, "s15", 1], [16, "s16", 2]],
        "naming rule2": [["0101", "disgust1"], [401, "anger1"]],
    }
    for name in "s15/15_0101disgustingteeth", "s15/15_0401girlcrashing", "s16/16_0401girlcrashing":
        write_frames(tmp_path / "rawpic" / name, "img{:03}.jpg", range(1, 1100))
    if as_text:
        for name, rows in tabs.items():
            (tmp_path / f"{name}.csv").write_text("\n".join(";".join(map(str, row)) for row in rows))
    else:
        write_workbook(tmp_path / "code.xlsx", **tabs)
    corpus = load_corpus(tmp_path)
    assert (corpus.name, len(corpus.videos), corpus.videos[0].info.fps) == ("CAS(ME)²", 3, 30)
    assert list_annotations(corpus) == [
        ("15/0101", "macro", 557, 608, "4+10+14+15", "negative"),
        ("15/0101", "micro", 700, 707, "4", "negative"),
        ("16/0401", "micro", 20, 30, "R14", "others"),
    ]


def test_casme_cubed(tmp_path):
    rows = [
        ["Subject", "Filename", "Onset", "Apex", "Offset", "AU", "Objective class", "emotion"],
        ["spNO.1", "a", "95", "101", "108", "L14", "VII", "Others"],
        ["spNO.10", "a", "12", "15", "19", "4", "III", "others"],
        ["spNO.10", "a", "60", "64", "0", "4", "III", "anger"],
    ]
    for subject in 1, 10:
        for kind in "color", "depth":
            write_frames(tmp_path / "part_A" / f"spNO.{subject}" / "a" / kind, "{}.jpg", range(200))
    write_workbook(tmp_path / "labels.xlsx", Sheet1=rows)
    corpus = load_corpus(tmp_path)
    assert list_annotations(corpus) == [
        ("1/a", "micro", 95, 108, "L14", "others"),
        ("10/a", "micro", 12, 19, "4", "others"),
    ]
    assert corpus.problems == ["labels.xlsx, tab Sheet1, row 4: the offset is not after the onset."]
    assert (corpus.name, corpus.videos[0].title) == ("CAS(ME)³", "a")


def test_smic_and_the_megc_list(tmp_path):
    for copy, pattern in ("SMIC_all_cropped", "reg_image{:06}.bmp"), ("SMIC_all_raw", "image{:08}.bmp"):
        for name in "s1/micro/negative/s1_ne_01", "s1/non_micro/s1_n1", "s11/micro/surprise/s11_sur_02":
            write_frames(tmp_path / copy / "HS" / name, pattern, range(999_990, 1_000_021))
    write_frames(tmp_path / "SMIC_all_raw/NIR/s11/micro/positive/s11_po_01", "image{:06}.bmp", range(5, 14))
    corpus = load_corpus(tmp_path)
    assert [(name, kind, label) for name, kind, *_, label in list_annotations(corpus)] == [
        ("1/s1_n1", "none", ""),
        ("1/s1_ne_01", "micro", "negative"),
        ("11/s11_sur_02", "micro", "surprise"),
    ]
    assert {(video.info.fps, video.info.duration_s) for video in corpus.videos} == {(100, 0.3)}
    assert load_corpus(tmp_path / "SMIC_all_raw" / "NIR").videos[0].info.fps == 25

    (tmp_path / "list.csv").write_text("casme2,sub01,EP02_01f,1\nsmic,s01,s01_ne_01,0\nsamm,6,006_1_2,2\n")
    listed = read_megc_list(tmp_path / "list.csv")
    assert list(listed) == [("CASME II", "1/ep02_01f"), ("SMIC", "1/s1_ne_01"), ("SAMM", "6/006_1_2")]
    assert [label for *_, label in list_annotations(apply_protocol(corpus, "megc2019", listed))] == ["", "negative", ""]


def test_smic_e(tmp_path):
    header = "Subject,Filename,,OnsetF,OffsetF,Onset2F,Offset2F,Onset3F,Offset3F,,FirstF,LastF,,Emotion"
    rows = [
        [1, "s1_ne_01", None, 5300, 5330, 5100, 5125, 5450, 5470, None, 5000, 5599, None, "Negative"],
        [11, "s11_po_02", None, 8040, 8070, None, None, None, None, None, 8000, 8299, None, "Positive"],
        [],
        ["Total: 2 clips"],
    ]
    write_frames(tmp_path / "s01" / "s1_ne_01", "image{:06}.jpg", range(5000, 5600))
    write_frames(tmp_path / "s11" / "s11_po_02", "image{:06}.jpg", range(1, 301))
    write_workbook(tmp_path / "SMIC-HS-E.xlsx", Sheet1=[header.split(","), *rows])
    corpus = load_corpus(tmp_path)
    assert (corpus.name, corpus.problems) == ("SMIC-E", [])
    assert [[(event.onset_s, event.offset_s) for event in video.annotations] for video in corpus.videos] == [
        [(1, 1.25), (3, 3.3), (4.5, 4.7)],
        [(0.4, 0.7)],
    ]


def test_a_table_of_ones_own(tmp_path):
    for name in "a 1", "b":
        write_frames(tmp_path / "clips" / name, "f{}.png", range(101, 301), every=1)
    (tmp_path / "mine.csv").write_text(
        "My study\nFile;Participant;Onset (s);Offset_s;onset_frame;offset_frame;AUs;Label;Kind\n"
        "clips\\a 1;P1;0,25;0,5;;;4;Frown;\nclips/b;P2;;;151;181;L12;smile;micro-expression\nclips/b;P2;;;;;;;none\n"
        "clips/c;P2;0,1;0,2;;;4;;\nclips/b;P1;1;1,2;;;4;;\nclips/b;P2;soon;1;;;4;;\nclips/b;P2;7;8;;;4;;\n"
    )
    corpus = load_corpus(tmp_path, fps=100)
    assert list_annotations(corpus) == [
        ("clips/b", "none", 101, 300, "", ""),
        ("clips/b", "micro", 151, 181, "L12", "smile"),
        ("clips\\a 1", "micro", 126, 151, "4", "frown"),
    ]
    causes = ["row 6: .*does not exist", "row 7: .*subject", "row 8: .*not a number", "row 9: .*outside"]
    for problem, cause in zip(corpus.problems, causes, strict=True):
        assert re.search(cause, problem)
    assert "--fps" in load_corpus(tmp_path / "mine.csv").problems[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "video,subject,onset,offset\na,1,3,9", "no unit"),
        ("t.csv", "video,onset_s,offset_s\na,3,9", "subject"),
        ("t.csv", "video,file,subject\na,b,9", "two columns"),
        ("t.xlsx", "not a workbook", "cannot be read"),
        ("simulation.json", json.dumps({"format_version": 9}), "Upgrade|truth.csv"),
    ],
)
def test_what_is_no_corpus_is_refused_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(StorageError, match=cause):
        load_corpus(tmp_path if name.endswith("json") else tmp_path / name)


def test_reviews_are_a_corpus(video, tmp_path):
    result = fleeting.analyze(video, out=tmp_path)
    folder = tmp_path / video.stem
    stored = ResultsFolder(folder)
    assert "not been reviewed" in load_corpus(tmp_path).problems[0]
    timebase = Timebase(result.frames.time_s.to_numpy())
    review = Review(folder, "first coder")
    frown, smile, *_ = (CodedEvent.from_detection(event, timebase) for event in stored.events if event.kind != "head")
    review.put(frown.relabelled("micro", "4B", "Negative", timebase).moved(0, 79, timebase, span=6))
    review.put(replace(smile, verdict=ReviewStatus.REJECTED))
    assert "no participant" in load_corpus(tmp_path).problems[0]
    (folder / "run.json").write_text(json.dumps(stored.run.to_dict() | {"participant": "P1"}))
    (only,) = load_corpus(tmp_path).videos
    assert (only.subject, only.info.path) == ("p1", video)
    assert [annotation.kind for annotation in only.annotations if annotation.kind != "head"] == [
        "micro",
        "none",
        "blink",
        "unsure",
    ]
    (micro,) = only.micros
    assert (micro.onset_s, format_units(micro.actions), micro.label, micro.transitions_s[0]) == (
        0.79,
        "4",
        "negative",
        0.06,
    )
