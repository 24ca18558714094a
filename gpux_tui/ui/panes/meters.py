"""The Hardware pane's live meters."""

from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from gpux_tui.base.text import format_size
from gpux_tui.engine.machine.hardware import Hardware
from gpux_tui.ui.bars import safe, toned
from gpux_tui.workers.descriptions import describe_hardware, summarise_hardware
from gpux_widgets.charts import thin_bar

_LABEL = 8
_CORE_CELLS = 22  # of a meter with its number and its figure
_MOST_CORE_ROWS = 3
_LEVELS = "▁▂▃▄▅▆▇█"


def _labelled(label: str, *parts: Text | str) -> Text:
    return Text.assemble((f"{label:{_LABEL}}", "bold"), *parts)


def _level(share: float) -> str:
    return "error" if share > 0.9 else "warning" if share > 0.7 else "success"


def _meter(share: float, width: int) -> Text:
    full = thin_bar(share, width)
    return Text.assemble(toned(full, _level(share)), ("┈" * (width - len(full)), "dim"))


def _cores(loads: Sequence[float], width: int) -> Iterator[Text]:
    """Where their meters do not fit, each core has one cell."""
    across = max(width // _CORE_CELLS, 1)
    if len(loads) <= across * _MOST_CORE_ROWS:
        cells = [
            Text.assemble((f"{n:<2} ", "dim"), _meter(load / 100, 10), f"{load:4.0f}%    ")
            for n, load in enumerate(loads)
        ]
    else:
        across = max(width, 1)
        cells = [toned(_LEVELS[min(int(load * 0.08), 7)], _level(load / 100)) for load in loads]
    for start in range(0, len(cells), across):
        yield _labelled("" if start else "Cores", *cells[start : start + across])


def machine_lines(
    hardware: Hardware,
    loads: Sequence[float],
    hosts: Mapping[str, Hardware | None],
    width: int,
) -> Iterator[Text]:
    (_, processor), _, *gpus = describe_hardware(hardware)
    total = hardware.memory_bytes
    used = total - hardware.memory_available_bytes
    yield _labelled("CPU", safe(processor))
    yield from _cores(loads, width - _LABEL)
    figure = f" {format_size(used)} of {format_size(total)} used"
    yield _labelled("Memory", _meter(used / (total or 1), 32), figure)
    for number, (_, text) in enumerate(gpus):
        yield _labelled("GPU", safe(text))
        for gpu in hardware.gpus[number : number + 1]:
            memory = gpu.memory_bytes and (gpu.memory_used_bytes or 0) / gpu.memory_bytes
            load = None if gpu.load_percent is None else gpu.load_percent / 100
            shares = {"load": load, "memory": memory}
            meters = [
                Text.assemble((f"{name} ", "dim"), _meter(share, 16), f"{share:5.0%}  ")
                for name, share in shares.items()
                if share is not None
            ]
            yield from [_labelled("", *meters)] * bool(meters)
    for host, found in hosts.items():
        about = found and f"{summarise_hardware(found)}, {format_size(found.memory_bytes)}"
        yield _labelled("ssh", safe(f"{host}: {about or 'not reached'}"))
