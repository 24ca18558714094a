"""A conversation with a language model on one or more targets, off the screen's thread."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_ms, format_rate
from gpux_tui.generation.completion import Completion, seeded
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.project.project import Project
from gpux_tui.session.runner import Runner

_BURST = 8  # tokens that one target gives, before the next has its turn
_SLOT = 1
_UPDATE_SECONDS = 0.08


@dataclass(frozen=True)
class Said:
    """What one target has answered so far."""

    target: str
    text: str = ""
    note: str = ""  # its rate, or why it failed
    failed: bool = False
    leaves_at: tuple[int, int] | None = None  # the token, and the character, where it first differs
    is_same: bool = False  # as the first target's whole answer


@dataclass(frozen=True)
class Turn:
    question: str
    answers: Sequence[Said] = ()

    @property
    def kept(self) -> str | None:
        """The answer that the conversation goes on from, so that all targets get one prompt."""
        return next((each.text for each in self.answers if each.text and not each.failed), None)


def _prompt(model: LanguageModel, earlier: Sequence[Turn], question: str) -> list[int]:
    if not model.chats:
        return model.text_prompt(question)
    messages = [
        {"role": role, "content": content}
        for turn in earlier
        if turn.kept
        for role, content in (("user", turn.question), ("assistant", turn.kept))
    ]
    return model.chat_prompt([*messages, {"role": "user", "content": question}])


@dataclass
class _Speaker:
    name: str
    completion: Completion
    runner: Runner | None = None
    error: GpuxError | None = None

    @property
    def goes_on(self) -> bool:
        return not (self.error or self.completion.finish_reason)

    def said(self, first: Completion) -> Said:
        own = self.completion
        if self.error:
            return Said(self.name, note=str(self.error), failed=True)
        text, note = own.text, "waiting"
        if own.ttft_ms is not None:
            note = f"{format_rate(own.tokens_per_second)}, first after {format_ms(own.ttft_ms)}"
        note += ", cut off" * (own.finish_reason == "length")
        pairs = enumerate(zip(own.token_ids, first.token_ids, strict=False))
        place = next((place for place, (ours, theirs) in pairs if ours != theirs), None)
        if place is not None:
            return Said(self.name, text, note, leaves_at=(place + 1, own.starts[place]))
        is_same = own is not first and bool(own.finish_reason and first.finish_reason)
        return Said(self.name, text, note, is_same=is_same)


def _take_turns(speakers: Sequence[_Speaker], update: Callable[[str], None], job: Job) -> None:
    """One runs while the others are paused, so that each rate is that of the target alone."""
    runners = [each.runner for each in speakers if each.runner]
    is_shared = len(runners) > 1
    try:
        while going := [each for each in speakers if each.goes_on]:
            for each in going:
                assert each.runner is not None
                for runner in runners if is_shared else ():
                    runner.session.pause(runner is not each.runner)
                try:
                    each.completion.run(
                        each.runner, job, update, _SLOT, _BURST if is_shared else None
                    )
                except GpuxError as error:
                    each.error = error
    finally:
        for runner in runners:
            with suppress(GpuxError):
                runner.session.pause(False)


def converse(
    project: Project,
    open_runner: Callable[[str, Job], Runner],
    targets: Sequence[str],
    earlier: Sequence[Turn],
    question: str,
    on_update: Callable[[Turn], None],
    job: Job,
) -> Turn:
    """A target with no name is the config's. All of them sample with one seed."""
    model = LanguageModel(project, job)
    prompt, settings = _prompt(model, earlier, question), seeded(model.settings)
    speakers = [
        _Speaker(name, Completion(model, prompt, settings, continues=not model.chats))
        for name in targets or [""]
    ]
    for each in speakers:
        try:
            runner = open_runner(each.name, job)
            runner.generator(job)
            each.runner, each.name = runner, each.name or str(runner.plan.target)
        except GpuxError as error:
            each.error = error
    job.say("")
    updated = 0.0

    def turn() -> Turn:
        first = next((each for each in speakers if not each.error), speakers[0]).completion
        return Turn(question, [each.said(first) for each in speakers])

    def update(_: str) -> None:
        nonlocal updated
        if time.monotonic() - updated > _UPDATE_SECONDS:
            updated = time.monotonic()
            on_update(turn())

    _take_turns(speakers, update, job)
    return turn()
