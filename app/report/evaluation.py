"""An evaluation's report.html.

An evaluation's figures, as SVG. Whiskers and bands are intervals over subjects, and grey marks are chance.
"""

import io
import math
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fleeting.analysis.evaluation.cross_validation import Evaluation
from fleeting.analysis.methods.polikovsky.tables import PHASES
from fleeting.app.palette import BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION
from fleeting.app.report.html import Html, image, table, tag, write_page
from fleeting.storage.evaluation_folder import all_scores

COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION)
PLOT_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}


def _svg(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()


def _series(axes: Axes, table: pd.DataFrame, along: str, series: str, joined: bool) -> None:
    places = list(dict.fromkeys(table[along]))
    names = list(dict.fromkeys(table[series]))
    for k, name in enumerate(names):
        rows = table[table[series] == name]
        colour = COLOURS[k % len(COLOURS)]
        x = np.array([places.index(place) for place in rows[along]]) + 0.5 * ((k + 0.5) / len(names) - 0.5)
        axes.vlines(x, rows["low"], rows["high"], colour, lw=1)
        axes.plot(x, rows["value"], "o-" if joined else "o", color=colour, ms=4, lw=1, label=str(name))
        axes.plot(x, rows["chance"], "_", color=GREY)
    long = sum(len(str(place).split("\n")[0]) for place in places) > 45
    axes.set_xticks(range(len(places)), map(str, places), rotation=45 * long, ha="right" if long else "center")
    axes.set_ylim(0, 1.02)
    axes.grid(axis="y", color="#eee")
    if len(names) > 1:
        axes.legend(frameon=False, ncols=len(names), loc="lower left", bbox_to_anchor=(0, 1), handletextpad=0.2)


def plot_scores(table: pd.DataFrame, along: str, series: str, words: tuple[str, str], joined: bool = False) -> bytes:
    """`words` name the two axes."""
    with rc_context(PLOT_STYLE):
        figure = Figure((min(10, max(5, 0.3 * len(table))), 3.2), layout="constrained")
        _series(axes := figure.add_subplot(), table, along, series, joined)
        axes.set(xlabel=words[0], ylabel=words[1])
        return _svg(figure)


def plot_confusion(table: pd.DataFrame) -> bytes:
    classes = sorted(set(table["true"]), key=lambda name: (len(name.split()[0]), name.replace("onset", "a")))
    answers = classes + sorted(set(table["predicted"]) - set(classes))
    shares = (
        table.pivot_table("share", "true", "predicted").reindex(index=classes, columns=answers).fillna(0).to_numpy()
    )
    with rc_context(PLOT_STYLE):
        side = min(10, 2 + 0.32 * len(answers))
        figure = Figure((side, side), layout="constrained")
        axes = figure.add_subplot(xlabel="predicted", ylabel="true")
        axes.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="none")
        axes.set_xticks(range(len(answers)), answers, rotation=45, ha="right")
        axes.set_yticks(range(len(classes)), classes)
        for row, column in np.argwhere(shares >= 0.005) if len(answers) <= 25 else ():
            colour = "white" if shares[row, column] > 0.6 else "black"
            text = f"{shares[row, column]:.2f}"
            axes.text(column, row, text.removeprefix("0"), color=colour, ha="center", va="center", size=7)
        return _svg(figure)


NOTES = {
    "simulated": "The motion in this corpus is simulated. Real micro-expressions are harder.",
    "shuffled": "The labels were shuffled, as a control: detection and classes should be at chance.",
    "makeshift_negatives": "The clips hold little but their expressions, so negatives were cut from their first "
    "frames. Detection scores flatter, and a paper's model will raise many false alarms on continuous video.",
}
HOW = (
    "Each score is followed by its 95% interval, from drawing the subjects again. Chance is what the same answers "
    "would score if they were dealt out at random; for spotting, if they were moved in time."
)


def _interval(row: Mapping[Hashable, Any]) -> str:
    if math.isnan(row["value"]):
        return "not measured"
    return f"{row['value']:.3f}" + f" ({row['low']:.2f} to {row['high']:.2f})" * (not math.isnan(row["low"]))


def format_score(row: Mapping[Hashable, Any]) -> str:
    return _interval(row) + f", chance {row['chance']:.2f}" * (not math.isnan(row["chance"]))


def _pivot(rows: pd.DataFrame, down: list[str], across: str) -> Html:
    cells: dict[tuple[Any, ...], dict[Any, str]] = {}
    for row in rows.to_dict("records"):
        cells.setdefault(tuple(row[name] for name in down), {})[row[across]] = format_score(row)
    columns = list(dict.fromkeys(rows[across]))
    return table([*down, *columns], ([*key, *(own.get(c, "") for c in columns)] for key, own in cells.items()))


def _figure(svg: bytes, words: str) -> Html:
    return tag("figure", image(svg, "svg+xml", words), tag("figcaption", words), style="margin: 1.5em 0")


def _in_order(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values("phase", key=lambda phases: phases.map(list(PHASES).index), kind="stable")


def _polikovsky(tables: dict[str, pd.DataFrame]) -> Iterator[Html]:
    by_unit = plot_scores(tables["voting_by_unit"], "unit", "level", ("", "rate after voting"))
    yield _figure(by_unit, "Figure 15: the rate after voting, by the whole face's vote and by each region's own.")
    yield tag("h3", "Table 2: frames classified rightly, without and with transition tags")
    yield _pivot(_in_order(tables["frames_by_phase"]), ["phase"], "scoring")
    yield tag("h3", "Table 1: by group and unit, with transition tags")
    units = _in_order(tables["frames_by_unit"].query("scoring == 'tolerant'"))
    yield _pivot(
        units.query("phase != 'neutral'").sort_values(["group", "unit"], kind="stable"), ["group", "unit"], "phase"
    )
    yield _pivot(units.query("phase == 'neutral'"), ["group"], "phase")
    matrices = (
        _figure(plot_confusion(rows), f"Figure 12: {group}.")
        for group, rows in tables["frame_confusion"].groupby("group")
    )
    yield tag("div", *matrices, class_="row")
    subjects = _in_order(tables["errors_by_subject"]).assign(subject=lambda t: t["subject"].str.rpartition("/")[2])
    yield _figure(
        plot_scores(subjects, "subject", "phase", ("subject", "frames wrong")), "Figure 13: errors by subject."
    )
    words = "before, then seven steps each of onset, apex and offset, then after", "frames wrong"
    along = plot_scores(tables["errors_along_event"].assign(all=""), "step", "all", words, joined=True)
    yield _figure(along, "Figure 14: errors along the event.")
    yield tag("h3", "Section 5.4: mean error in each phase's length, in ms")
    yield _pivot(_in_order(tables["phase_timing_error_ms"]).assign(error="error"), ["phase"], "error")


def _pfister(tables: dict[str, pd.DataFrame]) -> Iterator[Html]:
    machines, rates = (
        tables[name].assign(tim=lambda t: t["tim"].map(lambda n: f"TIM\u00a0{n}" if n else "no\u00a0TIM"))
        for name in ("machines_by_tim", "frame_rates")
    )
    yield tag("h3", "Tables 1 and 2: accuracy of each machine and TIM length")
    yield tag(
        "p", "The best of these is too hopeful, being picked on the test folds. The scores above chose without them."
    )
    yield _pivot(machines, ["phase", "tim"], "machine")
    figures = (
        _figure(
            plot_scores(rows, "fps", "tim", ("frames a second", "accuracy"), True),
            f"Figure 5: {phase} by frame rate.",
        )
        for phase, rows in rates.groupby("phase")
    )
    yield tag("div", *figures, class_="row")


def _body(evaluations: list[Evaluation], problems: list[str], about: dict[str, Any]) -> Iterator[Html]:
    yield tag("h1", about["corpus"])
    split = (
        f"Trained without {about['tested_on']}, and tested on it"
        if about.get("tested_on")
        else "Each subject was left out in turn"
    )
    split = f"The results in {about['results']} were scored" if "results" in about else split
    size = "{micro_expressions} micro-expressions of {subjects} subjects, in {minutes:g} minutes of video".format(
        **about
    )
    yield tag("p", f"{size}. {split}. fleeting {about['fleeting']}.", class_="faint")
    yield from (tag("p", note, class_="note") for key, note in NOTES.items() if about.get(key))
    yield tag("h2", "Scores")
    yield tag("p", HOW)
    yield _pivot(scores := all_scores(evaluations), ["task", "measure"], "method")
    if len(shown := scores[scores["measure"].isin(["accuracy", "UF1", "UAR", "F1"])]):
        shown = shown[(shown["task"] != "detection") | (shown["measure"] == "accuracy")]
        svg = plot_scores(shown.assign(name=shown["task"] + "\n" + shown["measure"]), "name", "method", ("", "score"))
        yield _figure(svg, "Whiskers are intervals over subjects, and grey marks are chance.")
    for evaluation in (evaluation for evaluation in evaluations if "folds" in evaluation.tables):
        tables = evaluation.tables
        yield tag("h2", evaluation.method)
        if len((chosen := tables["folds"].drop(columns=["test", "train"])).columns):
            counts = chosen.value_counts().rename("folds that chose this").reset_index()
            yield table(counts.columns, counts.round(4).astype(str).itertuples(index=False))
        if "confusion" in tables:
            yield _figure(plot_confusion(tables["confusion"]), "Classes.")
        yield from _polikovsky(tables) if "voting_by_unit" in tables else ()
        yield from _pfister(tables) if "frame_rates" in tables else ()
    if problems:
        yield tag("h2", "Left out")
        yield tag("ul", *(tag("li", problem) for problem in problems))


def write_evaluation_report(
    path: Path, evaluations: list[Evaluation], problems: list[str], about: dict[str, Any]
) -> None:
    write_page(path, f"Evaluation on {about['corpus']}", _body(evaluations, problems, about))
