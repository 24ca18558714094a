"""Where targets give another answer than the reference, in words."""

import numpy as np

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.accuracy.row_evaluator import RowEvaluator
from gpux_tui.accuracy.token_evaluator import TokenEvaluator
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.evaluate.results import Disagreement
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.inputs.items import describe_item
from gpux_tui.project.project import Project
from gpux_tui.tasks.metrics import token_divergence
from gpux_tui.tasks.task import Answers, answer_at

_LONGEST_INPUT = 500
_MOST_TOKENS = 100
_BEFORE = 48  # characters of the text before a token


def _of_rows(
    evaluator: RowEvaluator,
    places: np.ndarray,
    answers: dict[str, Answers],
    agree: dict[str, np.ndarray],
) -> list[Disagreement]:
    task, changes = evaluator.task, []
    for place in places.tolist():
        row, label, right = (
            evaluator.rows[place],
            evaluator.labels[place],
            answer_at(evaluator.expected, place),
        )
        changed = (name for name in answers if not agree[name][place])
        changes.append(
            Disagreement(
                row=place,
                line=row.line,
                input=shorten(describe_item(row.item), _LONGEST_INPUT),
                label=None if np.isnan(label) else task.label_text(label),
                reference=task.summary(right),
                answers={n: task.contrast(answer_at(answers[n], place), right) for n in changed},
            )
        )
    return changes


def _of_tokens(
    model: LanguageModel,
    evaluator: TokenEvaluator,
    places: np.ndarray,
    answers: dict[str, Answers],
    agree: dict[str, np.ndarray],
) -> list[Disagreement]:
    """Only those with the largest divergence, the largest first."""
    expected, changes = evaluator.expected, []
    worst = np.max([token_divergence(each, expected) for each in answers.values()], axis=0)
    starts = np.cumsum([0, *(len(passage) - 1 for passage in evaluator.passages)])

    def quoted(token: int) -> str:
        return f'"{model.decode([token], marks=True)}"'

    def choice(side: Answers, place: int) -> str:
        return f"{quoted(int(side['best'][place]))} {np.exp(side['best_share'][place]):.0%}"

    for place in places[np.argsort(-worst[places])][:_MOST_TOKENS].tolist():
        number = int(np.searchsorted(starts, place, side="right")) - 1
        *before, token = evaluator.passages[number][: place - starts[number] + 2]
        changed = (name for name in answers if not agree[name][place])
        changes.append(
            Disagreement(
                row=place,
                line=None,
                input="…" + " ".join(model.decode(before).split())[-_BEFORE:],
                label=quoted(token),
                reference=choice(expected, place),
                answers={name: choice(answers[name], place) for name in changed},
            )
        )
    return changes


def find_changes(
    project: Project,
    evaluator: Evaluator,
    answers: dict[str, Answers],
    agree: dict[str, np.ndarray],
) -> list[Disagreement]:
    places = np.flatnonzero(~np.all(list(agree.values()), axis=0))
    if isinstance(evaluator, TokenEvaluator) and places.size:
        return _of_tokens(LanguageModel(project, Job()), evaluator, places, answers, agree)
    return (
        _of_rows(evaluator, places, answers, agree) if isinstance(evaluator, RowEvaluator) else []
    )
