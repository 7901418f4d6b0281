import pandas as pd
from PySide6.QtCore import Qt

from fleeting.app.dashboard.review_page import ReviewPage
from fleeting.app.study.tables import TRIAL_HEADER
from fleeting.storage.study import StudyMember, Trial, write_study


def shown(user, *names):
    """Wait for the study table, and return each row's text in the named columns."""
    user.until(lambda: user.page.tables)
    model = user.page.table.model()
    return [[model.index(row, TRIAL_HEADER.index(name)).data() for name in names] for row in range(model.rowCount())]


def test_the_studys_table_leads_to_a_review_and_follows_it(user, folder):
    write_study(folder.parent, {folder.name: StudyMember("<b>P1", "calm", [Trial("a", 0, 0.5), Trial("b", 0.5, 2.5)])})
    user.window.begin([folder.parent], "Ann", False)
    names = "participant", "trial", "micro_reviewed", "micro_unreviewed", "micro_unreviewed_a_minute"
    assert shown(user, *names) == [["<b>P1", "a", "0", "0", "0"], ["<b>P1", "b", "0", "2", "60"]]
    assert "lie in no trial: 2" in shown(user, "note")[0][0]
    table = user.page.table
    middle = table.visualRect(table.model().index(1, 0)).center()
    user.click(table.viewport(), middle.toPointF())
    user.bot.mouseDClick(table.viewport(), Qt.MouseButton.LeftButton, pos=middle)
    assert isinstance(user.page, ReviewPage)
    user.page.jump(1)
    user.page.accept()
    user.click(user.window.back)
    assert shown(user, *names)[1] == ["<b>P1", "b", "1", "1", "30"]
    user.until(lambda: "accepted by Ann" in (folder / "report.html").read_text("utf-8"))
    user.click(user.page.save)
    assert pd.read_csv(folder.parent / "study_trials.csv").micro_reviewed.tolist() == [0, 1]


def test_results_with_no_study_have_a_table_too(user, folder):
    user.click(user.page.summary)
    assert shown(user, "participant", "measured_s", "blink_unreviewed") == [[folder.name, "6", "1"]]
