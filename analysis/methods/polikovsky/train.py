"""Trains Polikovsky et al. 2013 on each fold.

The clusters of Polikovsky et al. 2013, section 3.4, and the measure that section 3.5 tunes the descriptor by.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from fleeting.analysis.action_units import BLINK
from fleeting.analysis.evaluation.corpus import CorpusError
from fleeting.analysis.evaluation.cross_validation import (
    CrossValidationResult,
    Fold,
    Indices,
    Prediction,
    among,
    label_table,
)
from fleeting.analysis.evaluation.samples import Sample
from fleeting.analysis.events import Phase, Span, overlap
from fleeting.analysis.methods.polikovsky.features import GROUP_OF, GROUPS, SIZE, RegionDescriptors
from fleeting.analysis.methods.polikovsky.spotter import MAX_TAGS, PolikovskyClassifier, Section, Sectioner
from fleeting.analysis.methods.polikovsky.tables import UNKNOWN, FrameTags, TableBuilder, tag_frames
from fleeting.analysis.methods.registry import CANDIDATES
from fleeting.analysis.spotter import TrainedModel
from fleeting.arrays import Float64Array

NEUTRAL_WEIGHT = 3.0  # the neutral class counts as much as a unit's three
SHRINKAGE = 0.05
ROUNDS = 5  # of k-means. More let the clusters wander off their classes.


class Classes:
    """One group's descriptors, in the metric in which the classes are round. Class 0 is neutral."""

    def __init__(self, descriptors: Float64Array, codes: Indices) -> None:
        self._codes, self._own, sizes = np.unique(codes, return_inverse=True, return_counts=True)
        self._descriptors = descriptors
        self._weights = np.where(codes == 0, NEUTRAL_WEIGHT, 1) / sizes[self._own]
        means = (self._own == np.arange(len(sizes))[:, None]).astype(descriptors.dtype) @ descriptors / sizes[:, None]
        misses = (descriptors - means[self._own]) * np.sqrt(self._weights / self._weights.sum())[:, None]
        within = misses.T @ misses
        values, axes = np.linalg.eigh(within)
        whiten = axes / np.sqrt(values.clip(0) + SHRINKAGE * values.mean() + 1e-12)
        between = np.linalg.svd((means - means.mean(0)) @ whiten, full_matrices=False)[2][: max(len(sizes) - 1, 1)]
        self._metric = whiten @ between.T
        self._means = means @ self._metric
        # The spread of the classes' centres over the spread within them.
        self.separation = float(self._means.var(0).sum() / (np.trace(self._metric.T @ within @ self._metric) + 1e-12))

    def clusters(self) -> tuple[Indices, Float64Array]:
        """k-means from the class means: each cluster's class, by the nearer half of its members, and its plane."""
        points = self._descriptors @ self._metric
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            kmeans = KMeans(len(self._means), init=self._means, max_iter=ROUNDS).fit(points, None, self._weights)
        centres = kmeans.cluster_centers_
        members = kmeans.labels_
        distances = np.linalg.norm(points - centres[members], axis=1)
        classes = []
        for cluster in (used := np.unique(members)):
            near = (members == cluster) & (distances <= np.median(distances[members == cluster]))
            classes.append(self._codes[np.bincount(self._own[near], self._weights[near]).argmax()])
        return np.array(classes), np.column_stack([centres @ self._metric.T, -(centres**2).sum(1) / 2])[used]


MIN_CLIPS = 2  # of a tag in a group
SAME = 0.2  # the overlap at which a section is of a stretch
LEARNT_HZ, LEARNT_NEUTRAL_HZ = 100, 20  # frames in between add nothing but time


def _descriptors(sample: Sample, candidate: int) -> Float64Array:
    return RegionDescriptors(sample.fps)(sample.features["bins"][candidate])


class _Lessons:
    """The frames that may be learnt from, as flat arrays. Those in a transition are left out."""

    def __init__(self, samples: list[Sample], tagged: list[FrameTags]) -> None:
        taught = []
        for index, (sample, truth) in enumerate(zip(samples, tagged, strict=True)):
            steps = np.maximum(sample.fps // np.where(truth.phases > 0, LEARNT_HZ, LEARNT_NEUTRAL_HZ), 1)
            due = (np.arange(len(steps))[:, None] + index) % steps == 0
            taught.append(due & (truth.tags != UNKNOWN) & (truth.phases == truth.other_phases))
        pairs = list(zip(tagged, taught, strict=True))
        self.samples = np.repeat(np.arange(len(samples)), [int(chosen.sum()) for chosen in taught])
        self.regions = np.concatenate([chosen.nonzero()[1] for chosen in taught])
        self.names, self.tags = np.unique(
            np.concatenate([t.tags[c] for t, c in pairs]).astype(str), return_inverse=True
        )
        self.phases = np.concatenate([truth.phases[chosen] for truth, chosen in pairs])
        self.descriptors = [
            np.concatenate([_descriptors(s, k)[c].astype(np.float32) for s, c in zip(samples, taught, strict=True)])
            for k in range(len(CANDIDATES))
        ]

    def fit(self, train: Indices) -> tuple[int, PolikovskyClassifier]:
        """The candidate whose classes lie furthest apart, and its model, which has no labels yet."""
        ours = np.isin(self.samples, train)
        carried = np.unique(np.column_stack([self.tags, self.samples, self.regions])[ours & (self.phases > 0)], axis=0)
        clips = Counter((tag, group) for tag, _, group in {(t, s, GROUP_OF[r]) for t, s, r in carried.tolist()})
        common = np.zeros((len(self.names), len(GROUPS)), bool)
        for pair, count in clips.items():
            common[pair] = count >= MIN_CLIPS
        if not 0 < len(known := np.flatnonzero(common.any(1))) <= MAX_TAGS:
            raise CorpusError(f"A training fold has {len(known)} units or classes with {MIN_CLIPS} clips or more.")
        groups = GROUP_OF[self.regions]
        codes = (np.searchsorted(known, self.tags) * len(Phase) + self.phases) * (self.phases > 0)
        ours &= common[self.tags, groups] | (self.phases == 0)
        rows = [np.flatnonzero(ours & (groups == group)) for group in range(len(GROUPS))]
        tried = ([Classes(d[own], codes[own]) if len(own) else None for own in rows] for d in self.descriptors)
        candidate, classes = max(enumerate(tried), key=lambda pair: sum(c.separation for c in pair[1] if c))
        fitted = [group.clusters() if group else (np.zeros(1, int), np.zeros((1, SIZE + 1))) for group in classes]
        clusters = [(group, *divmod(code, len(Phase))) for group, (own, _) in enumerate(fitted) for code in own]
        regions = defaultdict[int, list[int]](list)
        for (tag, _), count in Counter((t, s) for t, s, r in carried.tolist() if common[t, GROUP_OF[r]]).items():
            regions[tag].append(count)
        reach = np.array([np.median(regions[tag]) for tag in known.tolist()])
        planes = np.vstack([own for _, own in fitted])
        return candidate, PolikovskyClassifier(tuple(self.names[known].tolist()), reach, np.array(clusters), planes, {})


def _stretch(model: PolikovskyClassifier, sample: Sample, tags: Indices, phases: Indices) -> str:
    """The vote of the marked stretch itself, as when a person cut the clip."""
    times_s = sample.features["times_s"]
    within = (times_s >= sample.mark.onset_s) & (times_s <= sample.mark.offset_s)
    return model.tags[Section(times_s[within], tags[within], phases[within], model.reach).winner] * bool(
        phases[within].any()
    )


def _section(model: PolikovskyClassifier, sample: Sample, tags: Indices, phases: Indices) -> Section | None:
    """Of the sections that were found, the one that overlaps the stretch most."""
    sectioner = Sectioner(model.reach)
    found = [
        s for s, whole in (*sectioner.push(sample.features["times_s"], tags, phases), *sectioner.finish()) if whole
    ]
    overlaps = [overlap(sample.mark, Span(*section.times_s[[0, -1]])) for section in found]
    return found[np.argmax(overlaps)] if max(overlaps, default=0) >= SAME else None


def train_polikovsky(
    samples: list[Sample], folds: list[Fold], on_progress: Callable[[float], None]
) -> CrossValidationResult:
    people = [sample.person for sample in samples]
    tagged = [tag_frames(s.video.marks, s.features["times_s"], _descriptors(s, 0)) for s in samples]
    lessons = _Lessons(samples, tagged)
    table_builder = TableBuilder()
    models = []
    predictions = []
    descriptors: dict[int, list[Float64Array]] = {}
    for done, fold in enumerate(folds, 1):
        train = among(people, fold.train)
        candidate, model = lessons.fit(train)
        if candidate not in descriptors:
            descriptors = {candidate: [_descriptors(sample, candidate) for sample in samples]}
        classed = [index for index in train if samples[index].positive and samples[index].mark.label]
        won = [_stretch(model, samples[i], *model.classify(descriptors[candidate][i])) for i in classed]
        model.labels.update(label_table(won, [samples[index].mark.label for index in classed]))
        models.append(TrainedModel(model, dict(CANDIDATES[candidate])))
        for index in among(people, fold.test).tolist():
            sample = samples[index]
            (tags, phases) = model.classify(descriptors[candidate][index])
            section = _section(model, sample, tags, phases)
            tag = _stretch(model, sample, tags, phases)
            expression = section and model.tags[section.winner] != str(BLINK)
            score = section.confidence(sample.fps) if section and expression else 0.0
            predictions.append(Prediction(index, score, model.labels.get(tag, ""), tag * tag.isdecimal()))
            table_builder.add(model, sample, tagged[index], tags, phases, section)
        on_progress(done / len(folds))
    return CrossValidationResult(
        models.__getitem__, [model.settings for model in models], predictions, table_builder.tables()
    )
