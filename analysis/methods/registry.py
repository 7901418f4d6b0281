"""What each method keeps of a video. Nothing here depends on a label, or on any other video."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from fleeting.analysis.evaluation.corpus import Annotation
from fleeting.analysis.evaluation.samples import ClipExtractor, ExtractedClip, FeatureArrays
from fleeting.analysis.events import Event
from fleeting.analysis.face.masks import PATCH
from fleeting.analysis.methods.pfister.features import NO_TIM, SIDES, TIM_LENGTHS, count_textures, crop_map
from fleeting.analysis.methods.window.resampling import Resampler
from fleeting.analysis.settings import Settings
from fleeting.analysis.spotter import Spotter, SpotterOutput
from fleeting.analysis.tracking.segment import Measurements
from fleeting.arrays import Float32Array
from fleeting.kernels.backends.base import Backend
from fleeting.kernels.hog3d.descriptor import RegionHistograms

Method = Literal["window", "polikovsky", "pfister"]
VERSION = 2  # raise it when a change here, or upstream, outdates what was cached
SLOWER_RATES = (100, 50, 25)
RATE_TIM = 20  # the TIM length of the 2011 paper's figure 5
# Polikovsky et al. 2013, section 3.5: the descriptor's settings that a training fold chooses among.
_MIDDLE = {"sigma_ms": 12, "sigma_eyes": 1 / 64, "vote_threshold": 2, "no_change_deg": 1.5}
_OTHERS = {"sigma_ms": (6, 18), "sigma_eyes": (1 / 32,), "vote_threshold": (8,), "no_change_deg": (0.5, 5)}
CANDIDATES: list[dict[str, Any]] = [_MIDDLE, *(_MIDDLE | {name: v} for name, values in _OTHERS.items() for v in values)]
RECIPES = {
    "window": [],
    "polikovsky": CANDIDATES,
    "pfister": [TIM_LENGTHS, SLOWER_RATES, RATE_TIM],
}  # for the cache's key


class FeatureCollector:
    """Stands in for a classifier and its spotters, so that training sees just what they will.

    `features` are by the index of each mark that could be measured; for `window`, by the number of each segment.
    """

    delay_s = 0.0

    def __init__(self, method: Method, marks: list[Annotation], backend: Backend) -> None:
        self.method = method
        self.features = dict[int, FeatureArrays]()
        self._backend = backend
        self._cutter = ClipExtractor(marks, backend.xp)

    def spotter(
        self, backend: Backend, settings: Settings, fps: float, first: Measurements, numbers: Iterator[int]
    ) -> Spotter:
        self._settings = settings
        self._fps = np.array(float(fps))
        self._start_s = first.times_s[0]
        self._resampler = Resampler()
        self._ticks = list[Float32Array]()
        return self

    def push(self, measured: Measurements) -> SpotterOutput:
        if self.method == "window":
            self._ticks.append(self._resampler.push(measured).steps)
        self._keep(self._cutter.push(measured))
        return SpotterOutput(np.zeros(len(measured.times_s), np.float32), ~measured.in_view, [])

    def finish(self) -> list[Event]:
        if sum(map(len, self._ticks)):
            segment = {"start_s": np.array(self._start_s), "ticks": np.concatenate(self._ticks)}
            self.features[len(self.features)] = segment | {"fps": self._fps}
        self._keep(self._cutter.end_segment())
        return []

    def _keep(self, cuts: Iterable[tuple[int, ExtractedClip]]) -> None:
        for index, cut in cuts:
            own = (
                _textures(self._backend, cut) if self.method == "pfister" else _bins(self._backend, self._settings, cut)
            )
            self.features[index] = own | {"fps": self._fps}


def _bins(backend: Backend, settings: Settings, cut: ExtractedClip) -> FeatureArrays:
    aligned_face = cut.aligned_face
    by_candidate = []
    for candidate in CANDIDATES:
        descriptor = aligned_face.conditions.descriptor(replace(settings, **candidate))
        describe = RegionHistograms(backend, PATCH, np.dtype(np.float32), descriptor, aligned_face.masks)
        by_candidate.append(backend.to_host(describe(aligned_face.patches, 0, len(cut.times_s))[0]))
    return {"times_s": cut.times_s, "bins": np.array(by_candidate, np.float16)}


def _textures(backend: Backend, cut: ExtractedClip) -> FeatureArrays:
    """At the slower rates, only the finer grid is kept."""
    places = backend.xp.asarray(crop_map(cut.aligned_face.shape))
    slots = np.arange(cut.within.start, cut.within.stop)
    steps = {rate: round(cut.aligned_face.conditions.fps / rate) for rate in SLOWER_RATES}
    wanted = [(f"tim{length}", 1, length) for length in (NO_TIM, *TIM_LENGTHS)]
    wanted += [(f"tim{n}_at{rate}", step, n) for rate, step in steps.items() if step > 1 for n in (NO_TIM, RATE_TIM)]
    features = {}
    for name, step, length in wanted:
        counts = backend.to_host(count_textures(backend, cut.aligned_face.patches, slots[::step], places, length))
        counts = counts if step == 1 else counts[: SIDES[0] ** 2].sum(1, keepdims=True)
        features[name] = counts.astype(np.min_scalar_type(counts.max()))
    return features
