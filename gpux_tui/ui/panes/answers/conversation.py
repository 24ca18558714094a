"""A conversation with a language model on one or more targets, off the screen's thread."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_ms, format_rate
from gpux_tui.generation.completion import Completion, seeded
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.session.runner import Runner
from gpux_tui.ui.panes.answers.targets import ProjectTargets

_TOKENS_PER_BURST = 8  # One target generates this many tokens, and then the next one does.
_CACHE_SLOT = 1  # The worker keeps the conversation's key-value cache in this slot.
_UPDATE_SECONDS = 0.08


class AnswerPosition(NamedTuple):
    token: int  # The first token is number 1.
    character: int  # This is the index in the answer's text at which that token begins.


@dataclass(frozen=True)
class ChatAnswer:
    """What one target has answered so far, and how that compares with the first target."""

    target: str
    text: str = ""
    note: str = ""  # This gives the target's speed, or why it failed.
    failed: bool = False
    first_difference: AnswerPosition | None = None
    is_same: bool = False  # Both answers have ended, with the same tokens.


@dataclass(frozen=True)
class Turn:
    question: str
    answers: Sequence[ChatAnswer] = ()

    @property
    def kept_answer(self) -> str | None:
        """The answer that the conversation goes on from, so that all targets get one prompt."""
        for answer in self.answers:
            if answer.text and not answer.failed:
                return answer.text
        return None


def _prompt(model: LanguageModel, earlier_turns: Sequence[Turn], question: str) -> list[int]:
    if not model.chats:
        return model.text_prompt(question)
    messages = []
    for turn in earlier_turns:
        if turn.kept_answer:
            messages.append({"role": "user", "content": turn.question})
            messages.append({"role": "assistant", "content": turn.kept_answer})
    messages.append({"role": "user", "content": question})
    return model.chat_prompt(messages)


def _speed_note(completion: Completion) -> str:
    if completion.ttft_ms is None:
        return "waiting"
    rate = format_rate(completion.tokens_per_second)
    note = f"{rate}, first after {format_ms(completion.ttft_ms)}"
    if completion.finish_reason == "length":
        note += ", cut off"
    return note


def _first_difference(completion: Completion, reference: Completion) -> AnswerPosition | None:
    pairs = zip(completion.token_ids, reference.token_ids, strict=False)
    for index, (actual, expected) in enumerate(pairs):
        if actual != expected:
            return AnswerPosition(index + 1, completion.starts[index])
    return None


@dataclass
class _TargetCompletion:
    """One target's completion of the prompt. It has a runner once the target has loaded."""

    name: str
    completion: Completion
    runner: Runner | None = None
    error: GpuxError | None = None

    @property
    def is_running(self) -> bool:
        return self.error is None and self.completion.finish_reason is None

    def load(self, targets: ProjectTargets, job: Job) -> None:
        try:
            runner = targets.runner(self.name, job)
            runner.generator(job)
        except GpuxError as error:
            self.error = error
        else:
            self.runner = runner
            self.name = self.name or str(runner.plan.target)

    def generate(self, max_tokens: int | None, on_text: Callable[[str], None], job: Job) -> None:
        assert self.runner is not None
        try:
            self.completion.run(self.runner, job, on_text, _CACHE_SLOT, max_tokens)
        except GpuxError as error:
            self.error = error

    def answer(self, reference: Completion) -> ChatAnswer:
        if self.error:
            return ChatAnswer(self.name, note=str(self.error), failed=True)
        completion = self.completion
        text = completion.text
        note = _speed_note(completion)
        if completion is reference:
            return ChatAnswer(self.name, text, note)
        if difference := _first_difference(completion, reference):
            return ChatAnswer(self.name, text, note, first_difference=difference)
        have_both_ended = bool(completion.finish_reason and reference.finish_reason)
        return ChatAnswer(self.name, text, note, is_same=have_both_ended)


def _turn_so_far(question: str, targets: Sequence[_TargetCompletion]) -> Turn:
    """Compare each target's answer with that of the first target that has not failed."""
    working = [target for target in targets if target.error is None]
    reference = working[0] if working else targets[0]
    return Turn(question, [target.answer(reference.completion) for target in targets])


def _generate_all(
    targets: Sequence[_TargetCompletion], on_text: Callable[[str], None], job: Job
) -> None:
    """Generate in bursts, with the other targets paused, so that none slows another down."""
    runners = [target.runner for target in targets if target.runner]
    try:
        while running := [target for target in targets if target.is_running]:
            for target in running:
                if len(runners) == 1:
                    target.generate(None, on_text, job)
                    continue
                for runner in runners:
                    runner.session.pause(runner is not target.runner)
                target.generate(_TOKENS_PER_BURST, on_text, job)
    finally:
        for runner in runners:
            with suppress(GpuxError):
                runner.session.pause(False)


def answer_question(
    targets: ProjectTargets,
    earlier_turns: Sequence[Turn],
    question: str,
    on_update: Callable[[Turn], None],
    job: Job,
) -> Turn:
    """Have every target answer, with the same seed. `on_update` gets the turn as it grows."""
    model = LanguageModel(targets.project, job)
    prompt = _prompt(model, earlier_turns, question)
    settings = seeded(model.settings)
    completions = []
    for name in targets.names:
        completion = Completion(model, prompt, settings, continues=not model.chats)
        completions.append(_TargetCompletion(name, completion))
    for target in completions:
        target.load(targets, job)
    job.say("")
    last_update = 0.0

    def on_text(_text: str) -> None:
        nonlocal last_update
        if time.monotonic() - last_update > _UPDATE_SECONDS:
            last_update = time.monotonic()
            on_update(_turn_so_far(question, completions))

    _generate_all(completions, on_text, job)
    return _turn_so_far(question, completions)
