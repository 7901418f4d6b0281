"""Trains Polikovsky et al. 2013 on each fold, and tests it on the people whom the fold leaves out."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fleeting.analysis.action_units import BLINK
from fleeting.analysis.evaluation.corpus import CorpusError
from fleeting.analysis.evaluation.cross_validation import (
    CrossValidationResult,
    Fold,
    Indices,
    Prediction,
    ProgressCallback,
    TrainingData,
    indices_of,
    typical_labels,
)
from fleeting.analysis.evaluation.samples import Sample
from fleeting.analysis.events import Phase, Span, overlap
from fleeting.analysis.methods.polikovsky.clustering import NEUTRAL_CLASS, ClassSpace
from fleeting.analysis.methods.polikovsky.features import (
    CANDIDATE_SETTINGS,
    DESCRIPTOR_SIZE,
    GROUPS,
    REGION_GROUPS,
    RegionDescriptors,
)
from fleeting.analysis.methods.polikovsky.spotter import MAX_TAGS, PolikovskyClassifier
from fleeting.analysis.methods.polikovsky.tables import TableBuilder
from fleeting.analysis.methods.polikovsky.tagging import UNKNOWN, FrameTags, tag_frames
from fleeting.analysis.methods.polikovsky.voting import Section, SectionFinder
from fleeting.analysis.spotter import TrainedModel
from fleeting.arrays import Float64Array

MIN_CLIPS = 2  # a group of regions learns a tag only if it carries that tag in this many clips
MIN_OVERLAP = 0.2  # a section that overlaps a clip this much is taken to be that clip's
# Frames are thinned to these rates for training. Those in between would add nothing but time.
EVENT_TRAINING_HZ = 100
NEUTRAL_TRAINING_HZ = 20


def _descriptors(sample: Sample, candidate: int) -> Float64Array:
    """Return a clip's (frames, regions, 32) descriptors under one of CANDIDATE_SETTINGS."""
    return RegionDescriptors(sample.fps)(sample.features["bins"][candidate])


def _training_mask(truth: FrameTags, fps: float, stagger: int) -> NDArray[np.bool_]:
    """Return which (frames, regions) of a clip to train on. `stagger` shifts the frames that thinning keeps."""
    rates_hz = np.where(truth.phases == Phase.NEUTRAL, NEUTRAL_TRAINING_HZ, EVENT_TRAINING_HZ)
    strides = np.maximum(fps // rates_hz, 1)
    kept = (np.arange(len(strides))[:, None] + stagger) % strides == 0
    outside_transitions = truth.phases == truth.other_phases
    return np.asarray(kept & (truth.tags != UNKNOWN) & outside_transitions)


def _fit_clusters(spaces: list[ClassSpace | None]) -> tuple[Indices, Float64Array]:
    """Return a classifier's `clusters` and `planes`. A group with nothing to train on gets one neutral cluster."""
    clusters = []
    planes = []
    for group, space in enumerate(spaces):
        if space is None:
            classes = np.array([NEUTRAL_CLASS])
            group_planes: Float64Array = np.zeros((1, DESCRIPTOR_SIZE + 1))
        else:
            classes, group_planes = space.fit_clusters()
        for class_number in classes:
            tag, phase = divmod(class_number, len(Phase))
            clusters.append((group, tag, phase))
        planes.append(group_planes)
    return np.array(clusters), np.vstack(planes)


class _TrainingRows:
    """Everything that a fold may train on, as flat arrays with a row for each chosen region of each chosen frame."""

    def __init__(self, samples: list[Sample], truths: list[FrameTags]) -> None:
        masks = [_training_mask(truth, samples[index].fps, index) for index, truth in enumerate(truths)]
        self._samples = np.repeat(np.arange(len(samples)), [int(mask.sum()) for mask in masks])
        self._regions = np.concatenate([mask.nonzero()[1] for mask in masks])
        self._groups = REGION_GROUPS[self._regions]
        self._phases = np.concatenate([truth.phases[mask] for truth, mask in zip(truths, masks, strict=True)])
        tags = np.concatenate([truth.tags[mask] for truth, mask in zip(truths, masks, strict=True)])
        self._tag_names, self._tags = np.unique(tags.astype(str), return_inverse=True)
        self._descriptors = []  # one array for each of CANDIDATE_SETTINGS
        for candidate in range(len(CANDIDATE_SETTINGS)):
            by_clip = [
                _descriptors(sample, candidate)[mask].astype(np.float32)
                for sample, mask in zip(samples, masks, strict=True)
            ]
            self._descriptors.append(np.concatenate(by_clip))

    def fit(self, train: Indices) -> tuple[int, PolikovskyClassifier]:
        """Train on these samples. Return the index of the best settings, and a classifier that has no labels yet."""
        in_training = np.isin(self._samples, train)
        neutral = self._phases == Phase.NEUTRAL
        triples = np.column_stack([self._tags, self._samples, self._regions])
        carried = np.unique(triples[in_training & ~neutral], axis=0).tolist()  # each (tag, sample, region) once

        learnable = self._learnable_tags(carried)
        known_tags = np.flatnonzero(learnable.any(1))
        if not 0 < len(known_tags) <= MAX_TAGS:
            raise CorpusError(f"A training fold has {len(known_tags)} units or classes with {MIN_CLIPS} clips or more.")

        # A class is a tag in a phase, and `_fit_clusters` takes its number apart again.
        classes = np.where(neutral, NEUTRAL_CLASS, np.searchsorted(known_tags, self._tags) * len(Phase) + self._phases)
        usable = in_training & (neutral | learnable[self._tags, self._groups])
        candidate, spaces = self._choose_settings(usable, classes)
        clusters, planes = _fit_clusters(spaces)
        classifier = PolikovskyClassifier(
            tags=tuple(self._tag_names[known_tags].tolist()),
            regions_per_tag=self._regions_per_tag(carried, learnable, known_tags),
            clusters=clusters,
            planes=planes,
            labels={},
        )
        return candidate, classifier

    def _learnable_tags(self, carried: list[list[int]]) -> NDArray[np.bool_]:
        """Return (tags, groups): whether a group of regions carries a tag in enough clips to learn it."""
        clips = np.zeros((len(self._tag_names), len(GROUPS)), int)
        for tag, _, group in {(tag, sample, REGION_GROUPS[region]) for tag, sample, region in carried}:
            clips[tag, group] += 1
        return clips >= MIN_CLIPS

    @staticmethod
    def _regions_per_tag(carried: list[list[int]], learnable: NDArray[np.bool_], tags: Indices) -> Float64Array:
        """Return, for each of `tags`, the median over clips of the number of regions that carry it."""
        region_counts: defaultdict[int, Counter[int]] = defaultdict(Counter)  # by tag, and then by sample
        for tag, sample, region in carried:
            if learnable[tag, REGION_GROUPS[region]]:
                region_counts[tag][sample] += 1
        return np.array([np.median(list(region_counts[tag].values())) for tag in tags.tolist()])

    def _choose_settings(self, usable: NDArray[np.bool_], classes: Indices) -> tuple[int, list[ClassSpace | None]]:
        """Return the candidate settings under which the classes lie furthest apart, and each group's space for it."""
        rows_by_group = [np.flatnonzero(usable & (self._groups == group)) for group in range(len(GROUPS))]

        def make_spaces(descriptors: Float64Array) -> list[ClassSpace | None]:
            return [ClassSpace(descriptors[rows], classes[rows]) if len(rows) else None for rows in rows_by_group]

        def total_separation(candidate: tuple[int, list[ClassSpace | None]]) -> float:
            _, spaces = candidate
            return sum(space.separation for space in spaces if space)

        return max(enumerate(map(make_spaces, self._descriptors)), key=total_separation)


def _vote_on_clip(classifier: PolikovskyClassifier, sample: Sample, tags: Indices, phases: Indices) -> str:
    """Return the tag that wins in the annotated frames, as if a person had cut them out. Empty if all are neutral."""
    times_s = sample.features["times_s"]
    within = (times_s >= sample.annotation.onset_s) & (times_s <= sample.annotation.offset_s)
    if not phases[within].any():
        return ""
    section = Section(times_s[within], tags[within], phases[within], classifier.regions_per_tag)
    return classifier.tags[section.winner]


def _find_section(classifier: PolikovskyClassifier, sample: Sample, tags: Indices, phases: Indices) -> Section | None:
    """Find sections as the spotter would, and return the one that overlaps the clip most, if any does enough."""
    finder = SectionFinder(classifier.regions_per_tag)
    reports = [*finder.push(sample.features["times_s"], tags, phases), *finder.finish()]
    sections = [section for section, complete in reports if complete]
    overlaps = [overlap(sample.annotation, Span(section.times_s[0], section.times_s[-1])) for section in sections]
    if max(overlaps, default=0) < MIN_OVERLAP:
        return None
    return sections[np.argmax(overlaps)]


class _Trainer:
    """Trains and tests one fold after another, and gathers the paper's tables as it goes."""

    def __init__(self, samples: list[Sample]) -> None:
        self._samples = samples
        self._truths = [
            tag_frames(sample.video.annotations, sample.features["times_s"], _descriptors(sample, 0))
            for sample in samples
        ]
        self._rows = _TrainingRows(samples, self._truths)
        # The last fold's choice of settings, and each clip's descriptors under it. Most folds choose alike.
        self._candidate: int | None = None
        self._descriptors: list[Float64Array] = []
        self.table_builder = TableBuilder()

    def fit(self, train: Indices) -> tuple[PolikovskyClassifier, int]:
        """Return the classifier for these samples, and the index of the candidate settings that it was made for."""
        candidate, classifier = self._rows.fit(train)
        if candidate != self._candidate:
            self._candidate = candidate
            self._descriptors = [_descriptors(sample, candidate) for sample in self._samples]
        winners = []
        labels = []
        for index in train:
            sample = self._samples[index]
            if sample.positive and sample.annotation.label:
                tags, phases = classifier.classify(self._descriptors[index])
                winners.append(_vote_on_clip(classifier, sample, tags, phases))
                labels.append(sample.annotation.label)
        return replace(classifier, labels=typical_labels(winners, labels)), candidate

    def test(self, classifier: PolikovskyClassifier, index: int) -> Prediction:
        """Classify one sample with the classifier that was fitted last, and add the result to the tables."""
        sample = self._samples[index]
        tags, phases = classifier.classify(self._descriptors[index])
        section = _find_section(classifier, sample, tags, phases)
        if sample.positive:
            self.table_builder.add_frames(sample, self._truths[index], np.array(classifier.tags)[tags], phases)
            self.table_builder.add_votes(sample, self._truths[index], section, classifier.tags)
            if section:
                self.table_builder.add_timing(sample, section)
        score = 0.0
        if section and classifier.tags[section.winner] != str(BLINK):
            score = section.confidence(sample.fps)
        tag = _vote_on_clip(classifier, sample, tags, phases)
        return Prediction(index, score, classifier.labels.get(tag, ""), tag if tag.isdecimal() else "")


def train_polikovsky(data: TrainingData, folds: list[Fold], on_progress: ProgressCallback) -> CrossValidationResult:
    """Train a classifier for each fold, and predict the clips of that fold's test people."""
    people = [sample.person for sample in data.samples]
    trainer = _Trainer(data.samples)
    models = []
    predictions = []
    for done, fold in enumerate(folds, 1):
        classifier, candidate = trainer.fit(indices_of(people, fold.train))
        predictions += [trainer.test(classifier, index) for index in indices_of(people, fold.test).tolist()]
        if data.classes_are_units:  # an event names its unit already, and needs no label beside it
            classifier = replace(classifier, labels={})
        models.append(TrainedModel(classifier, dict(CANDIDATE_SETTINGS[candidate])))
        on_progress(done / len(folds))
    return CrossValidationResult(
        model=models.__getitem__,
        choices=[model.settings for model in models],
        predictions=predictions,
        tables=trainer.table_builder.tables(),
    )
