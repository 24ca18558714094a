"""What a search found, in words and for JSON."""

from collections.abc import Mapping
from typing import Any

from gpux_tui.base.text import listing, plural
from gpux_tui.tasks.detector_search.contest import Rival, Verdict

_FEW_IMAGES = 32


def _outcome(verdict: Verdict) -> str:
    if verdict.ties:
        return "tie"
    return "clear" if verdict.rivals else "only"


def _figures(rival: Rival) -> str:
    words = f"mAP {rival.leader_map:.3f} against {rival.map:.3f} on {plural(rival.images, 'image')}"
    if rival.lead_interval:
        low, high = rival.lead_interval
        words += f"; lead {low:+.3f} to {high:+.3f}"
    return words


def _sentence(name: str, verdict: Verdict) -> str:
    start = f"{name.replace('_', ' ').capitalize()}: {verdict.value}"
    if not verdict.rivals:
        return f"{start}, the only one that fits the model."
    closest = verdict.rivals[0]
    if not verdict.ties:
        return f"{start}, clearly ahead of {closest.value} ({_figures(closest)})."
    tied = listing([str(rival.value) for rival in verdict.ties])
    why = "scored highest"
    if verdict.is_usual:
        why = "finds the likeliest number of objects" if name == "layout" else "is the usual one"
    return f"{start}, which {why}, but ties with {tied} ({_figures(closest)})."


def sentences(verdicts: Mapping[str, Verdict], score: float, images: int) -> list[str]:
    first = f"These settings were tried against the labels, and give an mAP of {score:.3f}"
    lines = [f"{first} on {plural(images, 'image')}."]
    lines += [_sentence(name, verdict) for name, verdict in verdicts.items()]
    if images < _FEW_IMAGES and any(verdict.ties for verdict in verdicts.values()):
        lines.append("So few images cannot settle much. Try again with a hundred.")
    return lines


def as_json(verdicts: Mapping[str, Verdict], score: float, images: int) -> dict[str, Any]:
    choices = [
        {
            "name": name,
            "value": verdict.value,
            "outcome": _outcome(verdict),
            "rivals": [vars(rival) for rival in verdict.rivals],
        }
        for name, verdict in verdicts.items()
    ]
    return {"map": score, "images": images, "choices": choices}
