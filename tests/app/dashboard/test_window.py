import zipfile

from fleeting.app.dashboard.review_page import ReviewPage
from fleeting.storage.model_file import DEFAULT_MODEL
from fleeting.storage.results_reader import ResultsFolder


def test_a_chosen_model_analyzes_anew_and_leaves_the_other_models_results(user, folder, video, tmp_path):
    model = tmp_path / "ours.npz"
    model.write_bytes(DEFAULT_MODEL.read_bytes())
    with zipfile.ZipFile(model, "a") as archive:
        archive.comment = b"another file"
    user.window.begin([video], None, False, model)
    user.until(lambda: isinstance(user.page, ReviewPage))
    assert (user.page.results.folder.name, user.page.results.run.model_file) == (f"{folder.name}-2", str(model))
    assert "ours.npz" in user.window.model.text()
    assert "ours.npz" in user.window.title.text()
    assert (
        user.window.queue.plan_repeat(ResultsFolder(folder), folder.parent, {}, None).folder.name == f"{folder.name}-3"
    )
