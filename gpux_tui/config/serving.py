"""The serving section of gpux.yml."""

import re
from typing import Annotated

from pydantic import AfterValidator

from gpux_tui.config.values import BatchRule, ByteSize, Count, Seconds, Section, Word, key


def _host_name(text: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", text, re.ASCII):
        raise ValueError("Write a name like models.example.com, with no scheme, port or wildcard.")
    return text.lower()


class ServingSection(Section):
    host: str = key(
        "The address to listen on. A non-loopback address exposes the model to the network.",
        "127.0.0.1",
    )
    port: int = key("The port to listen on; 0 picks a free port.", 8080, ge=0, le=65535)
    allowed_hosts: list[Annotated[str, AfterValidator(_host_name)]] = key(
        "Other names that the server answers to, such as that of a proxy or tunnel in front of it. "
        "Web pages from these hosts may call it.",
        [],
        max_length=64,
    )
    batch_size: Count = key("The maximum number of rows in a batch. 1 turns batching off.", 1)
    batching: BatchRule = key(
        "With trial, requests are batched only if a trial shows that their answers stay the same. "
        "equal batches equal shapes without that comparison, and padded also pads texts. A graph "
        "that computes across rows, as dynamic int8 does, is never batched.",
        "trial",
    )
    batch_tokens: Count | None = key(
        "The maximum number of tokens in a batch of texts, including padding. By default, 384 on "
        "CPU and 4,096 elsewhere."
    )
    max_wait_ms: float = key("How long a busy server waits to fill a batch.", 2, ge=0, le=10**4)
    timeout: Seconds = key(
        "Seconds until a request is answered with 504. For transcribe, this is for each window of "
        "audio, and the default is 120.",
        5,
    )
    max_workers: int = key("The number of parallel sessions on each device.", 1, ge=1, le=64)
    devices: list[Word] = key("Devices that each get a replica.", [], max_length=64)
    max_queue: Count = key("The maximum number of waiting requests; further requests get 503.", 256)
    max_body: ByteSize = key("The maximum request size; a larger request gets 413.", "64MB")
    cache_memory: ByteSize = key("For generate: the maximum memory for key-value caches.", "1GB")
    allow_paths: bool = key(
        "Let a row that a client sends to a task file name URLs, and files on this machine.", False
    )
    require_token: bool = key("Refuse to start unless GPUX_TOKEN is set.", False)
