import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fleeting.analysis.face.regions import REGION_NAMES


def test_a_models_phases_and_classes_are_shown_but_not_to_a_blind_coder(user, folder):
    table = pq.read_table(folder / "frames.parquet")
    phases = np.repeat(np.float32([0, 1, 2, 3]), 150)
    for name in (f"{region}_phase" for region in REGION_NAMES):
        table = table.set_column(table.schema.get_field_index(name), name, pa.array(phases))
    pq.write_table(table, folder / "frames.parquet")
    (folder / "events.csv").write_text((folder / "events.csv").read_text().replace(",L12,,", ",L12,positive,"))
    user.window.open_results(folder)
    view = user.page.timelines.view
    user.until(lambda: view.phases in view.marks.lanes)
    assert view.region.phases.values[:, ::150].tolist() == np.eye(4)[1:].tolist()
    assert "AU L12, positive" in [event.words for event in view.marks.events]
    user.click(user.window.blind)
    user.until(lambda: view.phases not in view.marks.lanes)
