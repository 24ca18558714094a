"""The work that is timed for a language model: one prompt, and the tokens that follow it."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.engine.generation import Generation
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.generation.passages import calibration_passages
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.workloads import FirstRun, Inputs, Loaded, Planned
from gpux_tui.model.shapes.dimensions import NEW_TOKENS, PROMPT_TOKENS
from gpux_tui.project.project import Project
from gpux_tui.workers.session import Session

USUAL_LENGTHS = {PROMPT_TOKENS: 128, NEW_TOKENS: 64}
_QUICK_DIVISOR = 4
_CONTEXT_DIVISOR = 4  # A usual length takes at most a quarter of the context.


@dataclass(frozen=True)
class PromptInputs(Inputs):
    """A generation to time. It ignores end tokens, so every run is as long as the others."""

    generation: Generation = field(kw_only=True)
    is_served_in_batches = False

    @property
    def judged(self) -> list[Feeds]:
        """Return no inputs, since generated texts drift apart after one changed token."""
        return []

    def workload(self, plan: Planned) -> Generation:
        plan.require_decoder()
        if (plan.target.streams or 1) > 1:
            raise GpuxError(
                "Text generation runs one step at a time in each session.", "Leave out streams."
            )
        return self.generation

    def first_run(self, session: Session, timeout: float | None, job: Job) -> FirstRun:
        token_times_ns: list[int] = []

        def on_token(token: int, elapsed_ns: int, reused: int) -> None:
            token_times_ns.append(elapsed_ns)

        session.generate(self.generation, 0, on_token, timeout, job)
        seconds = token_times_ns[-1] / 1e9
        # The config's timeout is for one token, and a timed run has many.
        return FirstRun(None, 1000 * seconds, extra_timeout=2 * seconds)

    def try_on(self, runner: Loaded, job: Job) -> None:
        runner.generator(job)

    def describe(self, project: Project, data_name: str) -> str:
        prompt_tokens = self.dims[PROMPT_TOKENS]
        return f"a prompt of {prompt_tokens:,} tokens with {self.dims[NEW_TOKENS]:,} new ones"


def prompt_inputs(model: LanguageModel, lengths: Mapping[str, int], quick: bool) -> PromptInputs:
    """Make a prompt from the built-in text. `quick` shortens the lengths that are not given."""
    sizes = {}
    for name, usual in USUAL_LENGTHS.items():
        if quick:
            usual //= _QUICK_DIVISOR
        usual = min(usual, max(model.context // _CONTEXT_DIVISOR, 1))
        sizes[name] = lengths.get(name, usual)
    prompt_tokens = sizes[PROMPT_TOKENS]
    new_tokens = sizes[NEW_TOKENS]
    if not (prompt_tokens and new_tokens):
        raise InputError("A generation needs at least one prompt token and one new token.")
    if prompt_tokens + new_tokens > model.context:
        raise InputError(
            f"{prompt_tokens:,} prompt tokens and {new_tokens:,} new ones do not fit the model's "
            f"context of {model.context:,} tokens.",
            "Use fewer.",
        )
    text = itertools.cycle(itertools.chain(*calibration_passages(model.project, None)))
    prompt = list(itertools.islice(text, prompt_tokens))
    return PromptInputs(
        {}, sizes, generated=False, chosen=sizes, generation=Generation(prompt, new_tokens)
    )
