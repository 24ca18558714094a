"""The share of the limit that large products and real models reach, and MiniLM's layers.

It needs an OpenVINO environment in GPUX_HOME. It measures the peaks anew, as `--refresh` does.
Name models or projects to add them, such as a ResNet. With --one-thread, it uses one thread.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from common import gpux, minilm, save_graph, write_chain
from onnx import helper

SAMPLES = Path(__file__).parents[1] / "sample_models"
ONE_THREAD = "--one-thread"
MIN_PRODUCT_SHARE = 0.8


def write_element_wise(path: Path) -> Path:
    return save_graph(path, [helper.make_node("Add", ["x", "x"], ["y"])], [], [4096, 4096])


def target(provider: str, variant: str | None) -> str:
    keys = []
    if variant:
        keys.append(f"variant={variant}")
    if ONE_THREAD in sys.argv:
        keys.append("threads=1")
    return f"{provider}:{','.join(keys)}".removesuffix(":")


def measure(name: str, model: Path, provider: str, variant: str | None, *flags: str) -> dict:
    found = gpux("profile", model, "-t", target(provider, variant), *flags)
    limit = found["limit"]
    is_disturbed = limit["timed_while_busy"] or limit["peaks_measured_while_busy"]
    print(
        f"{name:14} {found['target']:38} {limit['share']:6.3f} of the limit, by {limit['bound']:7} "
        f"({limit['peak_macs_per_s'] / 1e9:.0f} GMAC/s, {limit['peak_bytes_per_s'] / 1e9:.0f} GB/s)"
        f"{', on a busy machine' if is_disturbed else ''}",
        flush=True,
    )
    return found


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    product = write_chain(folder / "product.onnx", 1, 2048, rows=512)
    models = {
        "one row": write_chain(folder / "row.onnx", 8, 2048),
        "element-wise": write_element_wise(folder / "add.onnx"),
        "MiniLM": minilm(),
        "MiniLM int8": minilm("onnx/model_quantized.onnx"),
    }
    for sample in ("digits", "encoder"):
        models[sample] = shutil.copytree(SAMPLES / sample, folder / sample)
    for argument in sys.argv[1:]:
        if argument != ONE_THREAD:
            models[Path(argument).name] = Path(argument)

    products = []
    others = {}
    for provider in ("cpu", "openvino"):
        products.append(measure("large product", product, provider, None, "--refresh"))
        for variant in ("int8-narrow", "int4"):
            products.append(measure("large product", product, provider, variant))
        for name, model in models.items():
            others[name, provider] = measure(name, model, provider, None)

lowest = min(found["limit"]["share"] for found in products)
highest = max(found["limit"]["share"] for found in (*products, *others.values()))
print(f"\nThe lowest large product reaches {lowest:.2f}; the goal is {MIN_PRODUCT_SHARE}.")
print(f"The highest share of any model is {highest:.2f}; the goal is at most 1.")
compiled = others["MiniLM", "openvino"]
timing = compiled["scope_timing"]
print(
    f"\nMiniLM's pieces on OpenVINO take {timing['sum_ms'] / timing['whole_ms']:.2f} of the whole:"
)
for scope in compiled["scopes"]:
    print(f"  {scope['name']:20} {scope['time_ms']:6.2f} ms")
