"""The `generation` section of gpux.yml."""

from typing import Annotated

from pydantic import Field

from gpux_tui.config.values import Count, FilePath, Length, Section, Stops, Word, key

Penalty = Annotated[float, Field(ge=0.01, le=100)]


class GenerationSection(Section):
    max_tokens: Count = key("The maximum number of tokens in an answer.", 512)
    temperature: float = key(
        "0 always picks the likeliest token; higher values sample more randomly.", 0, ge=0, le=100
    )
    top_p: float = key(
        "Sample from the likeliest tokens up to this cumulative probability.", 1, ge=0, le=1
    )
    top_k: Length = key("Sample from this many of the likeliest tokens; 0 means all tokens.", 0)
    min_p: float = key(
        "Sample only from tokens with at least this share of the likeliest one's probability.",
        0,
        ge=0,
        le=1,
    )
    repetition_penalty: Penalty | None = key(
        "Above 1, tokens that are already in the text become less likely. By default, the "
        "model's own."
    )
    seed: int | None = key("Makes sampling repeatable.", ge=-(2**63), le=2**63 - 1)
    stop: Stops = key("Stop sequences: strings that end an answer and are not included in it.", [])
    system: Word | None = key("The default system message, for conversations that have none.")
    chat_template: FilePath | None = key("A Jinja file. By default, the model's own template.")
    context: Count | None = key(
        "The maximum number of tokens in the prompt and answer together. By default, the model's "
        "context length."
    )
    end_tokens: list[Length] | None = key(
        "Token ids that end an answer. By default, the model's own."
    )
