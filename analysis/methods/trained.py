"""A classifier, with the settings that it was made for and the account of its training."""

from dataclasses import dataclass, field, replace
from typing import Any

from fleeting.analysis.events import Classifier
from fleeting.analysis.settings import Settings

# Those that change what a classifier sees.
MODEL_SETTINGS = ("sigma_ms", "sigma_eyes", "vote_threshold", "no_change_deg", "regions")


@dataclass(frozen=True)
class TrainedModel:
    classifier: Classifier
    settings: dict[str, Any] = field(default_factory=dict)  # of BINDING; the default model holds none
    training: dict[str, Any] = field(default_factory=dict)
    false_alarms_a_minute: float | None = None
    measured_on: str = ""

    def __post_init__(self) -> None:
        if not set(self.settings) <= set(MODEL_SETTINGS):
            raise ValueError(f"it sets {', '.join(sorted(set(self.settings) - set(MODEL_SETTINGS)))}")
        Settings(**self.settings)
        if not isinstance(self.measured_on, str) or not 0 <= (self.false_alarms_a_minute or 0) < 1e6:
            raise ValueError("its false-alarm rate is damaged")

    def adopt(self, settings: Settings) -> Settings:
        """The model's own settings in place of the defaults. One that the user changed must agree with it."""
        adopted, usual = replace(settings, **self.settings), Settings()
        for name in self.settings:
            if getattr(settings, name) not in (getattr(adopted, name), getattr(usual, name)):
                made_for = "other regions" if name == "regions" else f"{name} = {self.settings[name]:g}"
                raise ValueError(f"The model was made for {made_for}. Leave {name} unset, or train with it.")
        return adopted

    def account(self) -> dict[str, Any]:
        """As run.json has it."""
        return {
            "method": self.classifier.method,
            "false_alarms_a_minute": self.false_alarms_a_minute,
            "measured_on": self.measured_on,
        }
