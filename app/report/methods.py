"""The paragraph that a paper's methods section needs."""

from typing import Any

from fleeting.analysis.action_units import MAX_MICRO_S
from fleeting.app import summary

METHODS = {
    "window": "histograms of 3D gradient orientation (Polikovsky, Kameda & Ohta, 2013) and the skin's displacement "
    "were measured in 12 regions, and a sliding-window classifier marked the movements",
    "polikovsky": "histograms of 3D gradient orientation were measured in 12 regions, and each frame's phase was "
    "classified as by Polikovsky, Kameda & Ohta (2013)",
    "pfister": "windows of it were interpolated in time, described by LBP-TOP and classified as by Pfister, Li, Zhao & "
    "Pietikäinen (2011)",
}


def methods_paragraph(run: dict[str, Any], measured_s: float, span_s: tuple[float, float], reviewed: str) -> str:
    settings, method = run["settings"], run.get("model", {}).get("method", "window")
    named = ", ".join(f"{name} = {value:g}" for name, value in settings.items() if isinstance(value, int | float))
    analysed = run.get("fps_analysed", run["fps"])
    sentences = [
        f"Facial movements were detected with fleeting {run['versions']['fleeting']} in video captured at "
        f"{summary.rate(run)}{f', and analysed at {analysed:g} fps' * (analysed != run['fps'])}.",
        f"The face was located with BlazeFace and Face Mesh and steadied; {METHODS.get(method, method)}.",
        f"The model was {'a custom one' if run['model_file'] else 'the default'} (SHA-256 {run['model_sha256'][:12]}), "
        f"and the settings were {named}{', with adjusted regions' * bool(settings.get('regions'))}.",
        f"An expression of at most {1000 * MAX_MICRO_S:.0f} ms from onset to offset counted as a micro-expression.",
        f"Of the {span_s[1] - span_s[0]:.2f} s from {span_s[0]:g} s on, {measured_s:.2f} s could be measured, and "
        "rates are over that time.",
        summary.false_alarms(run),
        reviewed,
    ]
    return " ".join(sentences)
