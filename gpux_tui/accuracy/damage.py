"""The damage that one figure within its limit can hide. The rule is the same for every task."""

import math
from collections.abc import Iterator

from gpux_tui.base.text import listing, plural, shorten
from gpux_tui.compare.scores import ClassChange, GroupAgreement, Scores

# A class is spoiled once this share of it has changed for the worse.
_SPOILED_SHARE = 1 / 3
# With nothing to show that the changes are harmless, this share of the answers may change.
UNCHECKED_CHANGES = 0.02
# Changes for the better and the worse cancel out. Sound int8 models make fewer than this share.
_CANCELLING_CHANGES = 0.08
# Sound int8 detectors find a few percent more or fewer objects.
_MORE_OR_FEWER_OBJECTS = 0.1
# In YOLOv8n and DETR, about this many percent of the boxes change for each point of mAP.
_OBJECTS_FOR_A_POINT = 5
_MAX_NAMED_CLASSES = 3
# Changes fall on the words that a model is unsure of, whose number goes with its error rate, and
# most of them cancel out. Quantized forms of whisper-tiny raise that rate by at most about this
# share of the squared changes over the rate. Changes are counted with far less noise than a rise.
_HARM_OF_CHANGES = 0.5


def _describe(change: ClassChange) -> str:
    cases = f"{change.changed:,} of {change.count:,} cases"
    verb = "loses" if change.kind == "lost" else "wrongly adds"
    return f'it {verb} "{shorten(change.label, 40)}" in {cases}'


def spoiled_classes(scores: Scores, allowed_loss: float) -> Iterator[str]:
    """`allowed_loss` is the share of all rows that the limits let go wrong."""
    # Where there are two classes, all of the allowed loss may fall on one.
    min_share = max(_SPOILED_SHARE, 2 * allowed_loss)
    spoiled = [change for change in scores.class_changes if change.share > min_share]
    if not spoiled:
        return
    worst = spoiled[0]
    reason = f"{_describe(worst)} (such as {worst.example})"
    others = [f'"{shorten(other.label, 40)}"' for other in spoiled[1:] if other.kind == worst.kind]
    if others:
        reason += f", and likewise {listing(others, _MAX_NAMED_CLASSES)}"
    yield reason


def _clearly_changes_more(group: GroupAgreement, allowed: float) -> bool:
    _, highest_agreement = group.interval
    return 1 - highest_agreement > allowed


def changed_count(scores: Scores, max_drop: float) -> Iterator[str]:
    """Yield a reason if far more or fewer objects pass the threshold, which mAP does not heed."""
    found = scores.found
    if not found:
        return
    gain = max(-(scores.loss or 0), 0)
    allowed = (_MORE_OR_FEWER_OBJECTS + _OBJECTS_FOR_A_POINT * (max_drop + gain)) * found.expected
    low, high = found.interval
    if low > allowed or high < -allowed:
        yield (
            f"it finds {plural(found.actual, 'object')} where the reference finds "
            f"{found.expected:,}, which its {scores.metric} does not show (such as {found.example})"
        )


def unseen_changes(scores: Scores, max_drop: float) -> Iterator[str]:
    """Yield a reason if far more answers changed than the labels can account for."""
    allowed_unchecked = max(UNCHECKED_CHANGES, 2 * max_drop)
    if labelled := scores.where_labelled:
        # A gain in a share accounts for as many rows. One in an error tells nothing of rows.
        gain = 0 if scores.drop_is_relative else max(-(scores.loss or 0), 0)
        for_a_point = _OBJECTS_FOR_A_POINT if scores.found else 2
        if _clearly_changes_more(labelled, _CANCELLING_CHANGES + for_a_point * max_drop + gain):
            yield (
                f"it agrees with the reference on only {labelled.agreement:.1%} of the labelled "
                f"rows, which its {scores.metric} does not show (such as {labelled.example})"
            )
            return
        allowed_unchecked = max(allowed_unchecked, 2 * (1 - labelled.agreement))
    unlabelled = scores.where_unlabelled
    if unlabelled and _clearly_changes_more(unlabelled, allowed_unchecked):
        yield (
            f"it agrees with the reference on only {unlabelled.agreement:.1%} of the "
            f"{plural(unlabelled.count, 'row')} that the labels cannot check "
            f"(such as {unlabelled.example})"
        )


def allowed_changes(scores: Scores, max_drop: float) -> float:
    """Return the share of the reference's words whose change is likely to cost `max_drop`."""
    reference_rate = (scores.value or 0) + (scores.drop or 0)
    # No change can raise an error rate by more than its own size.
    return max(math.sqrt(max_drop * max(reference_rate, 0) / _HARM_OF_CHANGES), max_drop)
