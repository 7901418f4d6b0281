"""The papers' steps, each on a case whose answer is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from fleeting.analysis.action_units import BOTH_SIDES
from fleeting.analysis.evaluation.corpus import Annotation
from fleeting.analysis.events import Phase
from fleeting.analysis.face.geometry import LEFT
from fleeting.analysis.face.masks import ORIGIN, PATCH_EYE_PX
from fleeting.analysis.face.regions import REGION_NAMES, REGIONS, mirror_order
from fleeting.analysis.methods.pfister import train
from fleeting.analysis.methods.pfister.classifiers import kernels, squares
from fleeting.analysis.methods.pfister.features import MODEL_FACE, POINTS, crop_map, lwm_matrix
from fleeting.analysis.methods.polikovsky.features import SIDE_OF, RegionDescriptors
from fleeting.analysis.methods.polikovsky.spotter import Sectioner, vote
from fleeting.analysis.methods.polikovsky.tables import UNKNOWN, tag_frames
from fleeting.analysis.methods.polikovsky.train import Classes
from fleeting.kernels.backends.cpu import CpuBackend
from fleeting.kernels.hog3d.descriptor import hog3d

NEUTRAL, ONSET, APEX, OFFSET = Phase


@given(st.integers(0, 999))
def test_lwm_reproduces_a_quadratic_warp(seed):
    rng = np.random.default_rng(seed)
    terms = rng.normal(size=(6, 2))
    places = rng.uniform((-0.9, -0.4), (0.9, 1.5), (200, 2))

    def warp(points):
        x, y = points.T
        return np.column_stack([x**0, x, y, x * x, x * y, y * y]) @ terms

    np.testing.assert_allclose(lwm_matrix(MODEL_FACE, places) @ warp(MODEL_FACE), warp(places), atol=1e-8)


def test_lwm_is_affine_where_no_weight_reaches_and_local_where_one_does():
    far = np.array([[30.0, -20]])
    moved = MODEL_FACE.copy()
    np.testing.assert_allclose(lwm_matrix(MODEL_FACE, far) @ (2 * MODEL_FACE + 1), 2 * far + 1)
    moved[MODEL_FACE[:, 1] < -0.2, 1] -= 0.1  # the brows
    shifts = lwm_matrix(MODEL_FACE, np.array([[0.5, -0.39], [0, 1.1]])) @ (moved - MODEL_FACE)
    np.testing.assert_allclose(shifts[:, 1], [-0.1, 0], atol=0.015)


def test_the_crop_is_that_of_the_paper():
    shape = np.zeros((468, 3))
    shape[POINTS, :2] = MODEL_FACE
    places = (crop_map(shape) - np.reshape(ORIGIN, (2, 1, 1))) / PATCH_EYE_PX
    np.testing.assert_allclose([places[:, 0, 0], places[:, -1, -1]], [(-0.9, -0.6), (0.9, 1.6)], atol=0.012)


def test_the_kernels_are_equations_2_and_3_with_a_unit_diagonal():
    rows = np.random.default_rng(0).dirichlet(np.ones(59), (5, 4)).reshape(5, -1).astype(np.float32)
    got = kernels(CpuBackend(), rows, rows, squares(CpuBackend(), rows))
    polynomial = (1 + rows.astype(float) @ rows.T) ** 6
    np.testing.assert_allclose(got[0], np.minimum(rows[:, None], rows).sum(-1) / 4, rtol=1e-5)
    np.testing.assert_allclose(got[2], polynomial / np.sqrt(np.outer(*[polynomial.diagonal()] * 2)), rtol=1e-5)
    np.testing.assert_allclose(np.einsum("kii->ki", got), 1, rtol=1e-5)


@pytest.mark.parametrize(("classes", "informative"), [(2, 7), (4, 0)])
def test_mkl_finds_the_one_informative_kernel_among_noise(classes, informative):
    rng = np.random.default_rng(classes)
    labels = np.arange(160) % classes
    views = rng.normal(size=(12, 160, 20)) * rng.uniform(0.1, 10, (12, 1, 1))
    views[informative, :, :classes] += 5 * views[informative].std() * np.eye(classes)[labels]
    gram = views @ views.transpose(0, 2, 1)
    support, svm = train.fit_kernels(gram[:, :120, :120], labels[:120], learn=True)
    say = svm.weights * np.einsum("kii->k", gram)
    assert say[informative] > 0.8 * say.sum()
    scores = svm.scores(np.tensordot(svm.weights, gram, 1)[120:, support], classes)
    assert (scores.argmax(1) == labels[120:]).mean() > 0.95


@pytest.mark.parametrize("classes", [2, 3])
def test_stored_machines_answer_as_the_library_does(classes, monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.arange(90) % classes
    points = (rng.normal(size=(90, 50)) + np.eye(50)[labels]).astype(np.float32)
    support, coefficients, intercepts = train.fit_svm((points @ points.T)[:60, :60], labels[:60])
    library = SVC(kernel="linear", C=train.COST, decision_function_shape="ovo").fit(points[:60], labels[:60])
    want = library.decision_function(points[60:]).reshape(30, -1) * (-1 if classes == 2 else 1)
    np.testing.assert_allclose(points[60:] @ points[support].T @ coefficients.T + intercepts, want, atol=0.01)

    grown = []
    fit = DecisionTreeClassifier.fit
    monkeypatch.setattr(DecisionTreeClassifier, "fit", lambda tree, *a, **k: grown.append(tree) or fit(tree, *a, **k))
    got = train.fit_forest(points[:60], labels[:60]).scores(points[60:])
    np.testing.assert_allclose(got, np.mean([tree.predict_proba(points[60:]) for tree in grown], 0), atol=1e-6)


def test_the_vote_gives_figure_9s_totals():
    """The figure prints 7 for AU45, whose own sum, 1 x 2 + 4, is 6."""
    runs = [(0, NEUTRAL, 1), (4, ONSET, 5), (4, APEX, 1), (7, APEX, 5), (45, APEX, 4), (45, OFFSET, 1), (4, OFFSET, 4)]
    tags, phases, lengths = np.array(runs).T
    totals = vote(tags.repeat(lengths), phases.repeat(lengths), 46)
    assert {tag: total for tag, total in enumerate(totals) if total} == {4: 19, 7: 5, 45: 6}


def sections(runs, size=1000):
    """Of one region at 200 fps, from (phase, frames)."""
    phases = np.repeat(*np.array(runs).T)[:, None]
    sectioner = Sectioner(np.ones(1))
    times = np.arange(len(phases)) / 200
    parts = (slice(at, at + size) for at in range(0, len(times), size))
    found = [one for part in parts for one in sectioner.push(times[part], 0 * phases[part], phases[part])]
    return [section for section, whole in [*found, *sectioner.finish()] if whole]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_section_bridges_a_still_apex_and_times_its_phases(size):
    """The lengths are those of section 5.4."""
    (section,) = sections(
        [(NEUTRAL, 20), (ONSET, 29), (APEX, 8), (NEUTRAL, 6), (APEX, 9), (OFFSET, 25), (NEUTRAL, 40)], size
    )
    np.testing.assert_allclose(np.diff(section.boundaries_s(200)), [0.145, 0.115, 0.125])
    assert section.confidence(200) > 0.9


def test_several_apexes_make_one_section_and_a_blip_makes_no_event():
    twice = [(ONSET, 10), (APEX, 10)] * 2 + [(OFFSET, 10)]
    first, blip = sections([*twice, (NEUTRAL, 50), (APEX, 30), (NEUTRAL, 30), (ONSET, 3), (NEUTRAL, 30)])
    assert (len(first.times_s), first.confidence(200), blip.confidence(200)) == (50, 1, 0)


def test_frames_get_their_unit_phase_and_transitions():
    mark = Annotation("micro", (0.1, 0.2, 0.3, 0.4), ((2, (LEFT,)), (17, BOTH_SIDES)), spans_s=(0.04, 0, 0, 0))
    times = np.array([0.05, 0.09, 0.11, 0.15, 0.25, 0.35, 0.45])
    tagged = tag_frames((mark,), times, np.zeros((7, 12, 32)))
    left = REGION_NAMES.index("brow_left")
    assert tagged.tags[:, left].tolist() == ["", "", "2", "2", "2", "2", ""]
    assert tagged.phases[:, left].tolist() == [0, 0, 1, 1, 2, 3, 0]
    assert tagged.other_phases[:, left].tolist() == [0, 1, 0, 1, 2, 3, 0]
    assert tagged.steps[:, left].tolist() == [-1, 0, 1, 4, 11, 18, -1]
    at_apex = dict(zip(REGION_NAMES, tagged.tags[4], strict=True))
    assert (at_apex["chin"], at_apex["brow_right"]) == ("17", UNKNOWN)


def test_a_mirrored_face_has_the_same_descriptors():
    cubes = np.random.default_rng(0).integers(0, 255, (12, 6, 16, 16), np.uint8)
    twins = mirror_order(REGIONS)
    seen, mirrored = (np.stack([hog3d(cube) for cube in side], 1) for side in (cubes, cubes[twins, ..., ::-1]))
    paired = np.isin(SIDE_OF, BOTH_SIDES)
    np.testing.assert_allclose(
        RegionDescriptors(200)(mirrored)[:, twins][:, paired], RegionDescriptors(200)(seen)[:, paired], atol=1e-3
    )


def test_a_cluster_is_named_by_its_nearer_half():
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(centre, 1, (200, 2)) for centre in ((0, 0), (9, 0), (0, 9))])
    codes = np.repeat([0, 5, 6], 200)
    named, planes = Classes(points, codes).clusters()
    assert (named[(points @ planes[:, :-1].T + planes[:, -1]).argmax(1)] == codes).mean() > 0.99
    assert Classes(points, codes).separation > 10 > 1 > Classes(points, rng.permutation(codes)).separation
