"""Writes an evaluation's report.html: each method's scores, and the tables and figures of the two papers.

The figures are SVG. Their whiskers are confidence intervals over subjects, and their grey marks are chance levels.
"""

import io
import math
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fleeting.analysis.evaluation.cross_validation import Evaluation
from fleeting.analysis.methods.polikovsky.tables import PHASE_NAMES
from fleeting.app.palette import BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION
from fleeting.app.report.html import Html, image, table, tag, write_page
from fleeting.arrays import Float64Array
from fleeting.storage.evaluation_folder import all_scores

ScoreRow: TypeAlias = Mapping[Hashable, Any]  # one row of a table that has `value`, `low`, `high` and `chance`

# Warnings to the reader. Each is shown if its key is true in the evaluation's metadata.
NOTES = {
    "simulated": "The motion in this corpus is simulated. Real micro-expressions are harder.",
    "shuffled": "The labels were shuffled, as a control: detection and classes should be at chance.",
    "makeshift_negatives": "The clips hold little but their expressions, so negatives were cut from their first "
    "frames. Detection scores flatter, and a paper's model will raise many false alarms on continuous video.",
}
SCORES_EXPLANATION = (
    "Each score is followed by its 95% interval, from drawing the subjects again. Chance is what the same answers "
    "would score if they were dealt out at random; for spotting, if they were moved in time."
)
PLOTTED_MEASURES = ["accuracy", "UF1", "UAR", "F1"]

SERIES_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION)
PLOT_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
MAX_LEVEL_CHARACTERS = 45  # tick labels that are together longer than this are slanted
MAX_NUMBERED_CLASSES = 25  # the cells of a larger confusion matrix are too small for numbers


def write_evaluation_report(
    path: Path, evaluations: list[Evaluation], problems: list[str], metadata: dict[str, Any]
) -> None:
    """Write the report. `metadata` is what evaluation.json holds, and `problems` says what was left out."""
    write_page(path, f"Evaluation on {metadata['corpus']}", _body(evaluations, problems, metadata))


def format_score(row: ScoreRow) -> str:
    """Return a score as text such as "0.812 (0.74 to 0.88), chance 0.33", leaving out what is not known."""
    if math.isnan(row["value"]):
        text = "not measured"
    elif math.isnan(row["low"]):
        text = f"{row['value']:.3f}"
    else:
        text = f"{row['value']:.3f} ({row['low']:.2f} to {row['high']:.2f})"
    if not math.isnan(row["chance"]):
        text += f", chance {row['chance']:.2f}"
    return text


def _body(evaluations: list[Evaluation], problems: list[str], metadata: dict[str, Any]) -> Iterator[Html]:
    yield from _heading(metadata)
    yield from _scores_section(all_scores(evaluations))
    for evaluation in evaluations:
        if "folds" in evaluation.tables:  # results that were only scored have none
            yield from _method_section(evaluation)
    if problems:
        yield tag("h2", "Left out")
        yield tag("ul", *(tag("li", problem) for problem in problems))


def _heading(metadata: dict[str, Any]) -> Iterator[Html]:
    """Yield the title, the corpus's size, how it was divided, and the notes that apply."""
    size = (
        f"{metadata['micro_expressions']} micro-expressions of {metadata['subjects']} subjects, "
        f"in {metadata['minutes']:g} minutes of video"
    )
    if "results" in metadata:
        design = f"The results in {metadata['results']} were scored"
    elif metadata.get("tested_on"):
        design = f"Trained without {metadata['tested_on']}, and tested on it"
    else:
        design = "Each subject was left out in turn"
    yield tag("h1", metadata["corpus"])
    yield tag("p", f"{size}. {design}. fleeting {metadata['fleeting']}.", class_="faint")
    for key, note in NOTES.items():
        if metadata.get(key):
            yield tag("p", note, class_="note")


def _scores_section(scores: pd.DataFrame) -> Iterator[Html]:
    """Yield the table of every method's scores, and a plot of the main ones."""
    yield tag("h2", "Scores")
    yield tag("p", SCORES_EXPLANATION)
    yield _score_table(scores, down=["task", "measure"], across="method")
    plotted = scores[scores["measure"].isin(PLOTTED_MEASURES)]
    if len(plotted):
        plotted = plotted[(plotted["task"] != "detection") | (plotted["measure"] == "accuracy")]
        plotted = plotted.assign(name=plotted["task"] + "\n" + plotted["measure"])
        svg = plot_scores(plotted, along="name", series="method", y_label="score")
        yield _figure(svg, "Whiskers are intervals over subjects, and grey marks are chance.")


def _method_section(evaluation: Evaluation) -> Iterator[Html]:
    """Yield what a method's folds chose, its confusion matrix and, for a paper's method, that paper's tables."""
    tables = evaluation.tables
    yield tag("h2", evaluation.method)
    choices = tables["folds"].drop(columns=["test", "train"])
    if len(choices.columns):
        counts = choices.value_counts().rename("folds that chose this").reset_index()
        yield table(counts.columns, counts.round(4).astype(str).itertuples(index=False))
    if "confusion" in tables:
        yield _figure(plot_confusion(tables["confusion"]), "Classes.")
    if "voting_by_unit" in tables:
        yield from _polikovsky_section(tables)
    if "frame_rates" in tables:
        yield from _pfister_section(tables)


def _polikovsky_section(tables: dict[str, pd.DataFrame]) -> Iterator[Html]:
    """Yield the tables and figures of Polikovsky et al. 2013, under the paper's own numbers."""
    svg = plot_scores(tables["voting_by_unit"], along="unit", series="level", y_label="rate after voting")
    yield _figure(svg, "Figure 15: the rate after voting, by the whole face's vote and by each region's own.")

    yield tag("h3", "Table 2: frames classified rightly, without and with transition tags")
    yield _score_table(_sort_by_phase(tables["frames_by_phase"]), down=["phase"], across="scoring")

    by_unit = _sort_by_phase(tables["frames_by_unit"].query("scoring == 'tolerant'"))
    moving = by_unit.query("phase != 'neutral'").sort_values(["group", "unit"], kind="stable")
    yield tag("h3", "Table 1: by group and unit, with transition tags")
    yield _score_table(moving, down=["group", "unit"], across="phase")
    yield _score_table(by_unit.query("phase == 'neutral'"), down=["group"], across="phase")

    by_group = tables["frame_confusion"].groupby("group")
    matrices = [_figure(plot_confusion(rows), f"Figure 12: {group}.") for group, rows in by_group]
    yield tag("div", *matrices, class_="row")

    by_subject = _sort_by_phase(tables["errors_by_subject"])
    by_subject = by_subject.assign(subject=by_subject["subject"].str.rpartition("/")[2])  # without the corpus's name
    svg = plot_scores(by_subject, along="subject", series="phase", x_label="subject", y_label="frames wrong")
    yield _figure(svg, "Figure 13: errors by subject.")

    svg = plot_scores(
        tables["errors_along_event"].assign(all=""),
        along="step",
        series="all",
        x_label="before, then seven steps each of onset, apex and offset, then after",
        y_label="frames wrong",
        joined=True,
    )
    yield _figure(svg, "Figure 14: errors along the event.")

    timing_errors = _sort_by_phase(tables["phase_timing_error_ms"]).assign(error="error")
    yield tag("h3", "Section 5.4: mean error in each phase's length, in ms")
    yield _score_table(timing_errors, down=["phase"], across="error")


def _sort_by_phase(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values("phase", key=lambda phases: phases.map(list(PHASE_NAMES).index), kind="stable")


def _pfister_section(tables: dict[str, pd.DataFrame]) -> Iterator[Html]:
    """Yield the tables and figures of Pfister et al. 2011, under the paper's own numbers."""
    yield tag("h3", "Tables 1 and 2: accuracy of each machine and TIM length")
    caution = "The best of these is too hopeful, being picked on the test folds. The scores above chose without them."
    yield tag("p", caution)
    yield _score_table(_label_tim_lengths(tables["machines_by_tim"]), down=["phase", "tim"], across="machine")

    figures = []
    for phase, rows in _label_tim_lengths(tables["frame_rates"]).groupby("phase"):
        svg = plot_scores(rows, along="fps", series="tim", x_label="frames a second", y_label="accuracy", joined=True)
        figures.append(_figure(svg, f"Figure 5: {phase} by frame rate."))
    yield tag("div", *figures, class_="row")


def _label_tim_lengths(rows: pd.DataFrame) -> pd.DataFrame:
    """Replace each length in the column `tim` by a label, with a no-break space. A length of 0 means no TIM."""
    return rows.assign(tim=rows["tim"].map(lambda length: f"TIM\u00a0{length}" if length else "no\u00a0TIM"))


def _score_table(scores: pd.DataFrame, down: list[str], across: str) -> Html:
    """Lay scores out with a row for each value of the columns `down`, and a column for each value of `across`."""
    cells_by_row: dict[tuple[Any, ...], dict[Any, str]] = {}
    for score in scores.to_dict("records"):
        row_key = tuple(score[name] for name in down)
        cells_by_row.setdefault(row_key, {})[score[across]] = format_score(score)
    columns = list(dict.fromkeys(scores[across]))
    rows = []
    for row_key, cells in cells_by_row.items():
        rows.append([*row_key, *(cells.get(column, "") for column in columns)])
    return table([*down, *columns], rows)


def _figure(svg: bytes, caption: str) -> Html:
    return tag("figure", image(svg, "svg+xml", caption), tag("figcaption", caption), style="margin: 1.5em 0")


def plot_scores(
    scores: pd.DataFrame, *, along: str, series: str, x_label: str = "", y_label: str, joined: bool = False
) -> bytes:
    """Plot scores against the column `along`, in one colour for each value of the column `series`.

    With `joined`, a line joins the points of each series.
    """
    with rc_context(PLOT_STYLE):
        width_inches = min(10, max(5, 0.3 * len(scores)))
        figure = Figure((width_inches, 3.2), layout="constrained")
        axes = figure.add_subplot()
        _draw_series(axes, scores, along=along, series=series, joined=joined)
        axes.set(xlabel=x_label, ylabel=y_label)
        return _to_svg(figure)


def _draw_series(axes: Axes, scores: pd.DataFrame, *, along: str, series: str, joined: bool) -> None:
    categories = list(dict.fromkeys(scores[along]))
    names = list(dict.fromkeys(scores[series]))
    for index, name in enumerate(names):
        rows = scores[scores[series] == name]
        colour = SERIES_COLOURS[index % len(SERIES_COLOURS)]
        shift = 0.5 * ((index + 0.5) / len(names) - 0.5)  # sideways, so that the series do not hide one another
        x = np.array([categories.index(category) for category in rows[along]]) + shift
        axes.vlines(x, rows["low"], rows["high"], colour, lw=1)
        axes.plot(x, rows["value"], "o-" if joined else "o", color=colour, ms=4, lw=1, label=str(name))
        axes.plot(x, rows["chance"], "_", color=GREY)

    labels = [str(category) for category in categories]
    if sum(len(label.split("\n")[0]) for label in labels) > MAX_LEVEL_CHARACTERS:
        axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
    else:
        axes.set_xticks(range(len(labels)), labels, rotation=0, ha="center")
    axes.set_ylim(0, 1.02)
    axes.grid(axis="y", color="#eee")
    if len(names) > 1:
        axes.legend(frameon=False, ncols=len(names), loc="lower left", bbox_to_anchor=(0, 1), handletextpad=0.2)


def plot_confusion(confusion: pd.DataFrame) -> bytes:
    """Plot a confusion matrix from the columns `true`, `predicted` and `share`."""
    classes = sorted(set(confusion["true"]), key=_class_sort_key)
    answers = classes + sorted(set(confusion["predicted"]) - set(classes))
    matrix = confusion.pivot_table("share", "true", "predicted")
    fractions = matrix.reindex(index=classes, columns=answers).fillna(0).to_numpy()
    with rc_context(PLOT_STYLE):
        side_inches = min(10, 2 + 0.32 * len(answers))
        figure = Figure((side_inches, side_inches), layout="constrained")
        axes = figure.add_subplot(xlabel="predicted", ylabel="true")
        axes.imshow(fractions, "Blues", vmin=0, vmax=1, interpolation="none")
        axes.set_xticks(range(len(answers)), answers, rotation=45, ha="right")
        axes.set_yticks(range(len(classes)), classes)
        if len(answers) <= MAX_NUMBERED_CLASSES:
            _number_cells(axes, fractions)
        return _to_svg(figure)


def _class_sort_key(name: str) -> tuple[int, str]:
    """Sort shorter first words first, so that unit 4 comes before unit 12, and a unit's onset before its apex."""
    return len(name.split()[0]), name.replace("onset", "a")


def _number_cells(axes: Axes, fractions: Float64Array) -> None:
    """Write each fraction in its cell, unless it rounds to zero."""
    for row, column in np.argwhere(fractions >= 0.005):
        fraction = fractions[row, column]
        colour = "white" if fraction > 0.6 else "black"
        axes.text(column, row, f"{fraction:.2f}".removeprefix("0"), color=colour, ha="center", va="center", size=7)


def _to_svg(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()
