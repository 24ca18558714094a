"""The Hardware pane's live meters."""

from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from gpux_tui.base.text import format_size
from gpux_tui.engine.machine.gpus import Gpu
from gpux_tui.engine.machine.hardware import Hardware
from gpux_tui.ui.bars import safe, toned
from gpux_tui.workers.descriptions import describe_hardware, summarise_hardware
from gpux_widgets.charts import thin_bar

_LABEL_WIDTH = 8
_CORE_BAR_WIDTH = 10
_CORE_METER_WIDTH = 22  # The bar, with the core's number and its percentage.
_MEMORY_BAR_WIDTH = 32
_GPU_BAR_WIDTH = 16
_MAX_CORE_ROWS = 3
_BLOCKS = "▁▂▃▄▅▆▇█"


def _labelled(label: str, *parts: Text | str) -> Text:
    return Text.assemble((label.ljust(_LABEL_WIDTH), "bold"), *parts)


def _level(share: float) -> str:
    if share > 0.9:
        return "error"
    if share > 0.7:
        return "warning"
    return "success"


def _meter(share: float, width: int) -> Text:
    filled = thin_bar(share, width)
    empty = "┈" * (width - len(filled))
    return Text.assemble(toned(filled, _level(share)), (empty, "dim"))


def _core_meter(core: int, percent: float) -> Text:
    meter = _meter(percent / 100, _CORE_BAR_WIDTH)
    return Text.assemble((f"{core:<2} ", "dim"), meter, f"{percent:4.0f}%    ")


def _core_block(percent: float) -> Text:
    share = percent / 100
    index = min(int(share * len(_BLOCKS)), len(_BLOCKS) - 1)
    return toned(_BLOCKS[index], _level(share))


def _core_lines(loads: Sequence[float], width: int) -> Iterator[Text]:
    """Give each core a meter, or a single character if the meters do not fit."""
    per_row = max(width // _CORE_METER_WIDTH, 1)
    if len(loads) <= per_row * _MAX_CORE_ROWS:
        cores = [_core_meter(core, percent) for core, percent in enumerate(loads)]
    else:
        per_row = max(width, 1)
        cores = [_core_block(percent) for percent in loads]
    for start in range(0, len(cores), per_row):
        label = "Cores" if start == 0 else ""
        yield _labelled(label, *cores[start : start + per_row])


def _memory_line(hardware: Hardware) -> Text:
    total = hardware.memory_bytes
    used = total - hardware.memory_available_bytes
    meter = _meter(used / (total or 1), _MEMORY_BAR_WIDTH)
    return _labelled("Memory", meter, f" {format_size(used)} of {format_size(total)} used")


def _gpu_meters(gpu: Gpu) -> list[Text]:
    """Return a meter for each figure that the GPU reports."""
    shares = {}
    if gpu.load_percent is not None:
        shares["load"] = gpu.load_percent / 100
    if gpu.memory_bytes is not None:
        used = gpu.memory_used_bytes or 0
        shares["memory"] = used / gpu.memory_bytes if gpu.memory_bytes else 0
    return [
        Text.assemble((f"{name} ", "dim"), _meter(share, _GPU_BAR_WIDTH), f"{share:5.0%}  ")
        for name, share in shares.items()
    ]


def _host_line(host: str, hardware: Hardware | None) -> Text:
    if hardware is None:
        summary = "not reached"
    else:
        summary = f"{summarise_hardware(hardware)}, {format_size(hardware.memory_bytes)}"
    return _labelled("ssh", safe(f"{host}: {summary}"))


def machine_lines(
    hardware: Hardware,
    loads: Sequence[float],
    hosts: Mapping[str, Hardware | None],
    width: int,
) -> Iterator[Text]:
    descriptions = describe_hardware(hardware)
    yield _labelled("CPU", safe(dict(descriptions)["CPU"]))
    yield from _core_lines(loads, width - _LABEL_WIDTH)
    yield _memory_line(hardware)
    # A machine without a GPU still has one description, which says so.
    gpu_descriptions = [text for label, text in descriptions if label == "GPU"]
    for index, text in enumerate(gpu_descriptions):
        yield _labelled("GPU", safe(text))
        meters = _gpu_meters(hardware.gpus[index]) if hardware.gpus else []
        if meters:
            yield _labelled("", *meters)
    for host, host_hardware in hosts.items():
        yield _host_line(host, host_hardware)
