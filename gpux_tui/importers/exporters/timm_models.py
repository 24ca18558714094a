"""A model of timm, as the original that a converted one must match."""

import json
from pathlib import Path
from typing import Any

from .errors import ExportError
from .originals import ImageOriginal
from .pretrained import read_config
from .request import ExportRequest


def _create_model(source: str, seed: int) -> Any:
    import timm
    import torch

    # transformers saves a TimmWrapperModel without the head that its config still counts.
    is_headless = read_config(source).get("architectures") == ["TimmWrapperModel"]
    torch.manual_seed(seed)
    model = timm.create_model(
        f"local-dir:{source}", pretrained=True, num_classes=0 if is_headless else None
    )
    return model.float().eval()


def _random_weights(model: Any, source: str) -> list[str]:
    """Name the weights that change with the seed. timm may leave a layer random, and go on."""
    other = _create_model(source, seed=1).state_dict()
    return [name for name, weight in model.state_dict().items() if not weight.equal(other[name])]


def _as_network(model: Any, output_name: str) -> Any:
    """Wrap the model, so that it is called as a network of transformers is."""
    import torch

    class Network(torch.nn.Module):  # type: ignore[misc]
        def forward(self, pixel_values: Any, return_dict: bool = True) -> dict[str, Any]:
            output = self.timm(pixel_values)
            if not torch.is_tensor(output) or output.ndim != 2:
                raise ExportError(
                    "The model does not pool its features into one row for each picture.",
                    "Set global_pool in its model_args, or export it yourself as a .pt2 program.",
                )
            return {output_name: output}

        def set_attn_implementation(self, name: str) -> None:
            """timm chooses its attention itself."""

    network = Network()
    network.timm = model
    return network.eval()


def _save_imagenet_labels(request: ExportRequest, model: Any) -> None:
    """Write the config with the names that timm infers for a model that has none of its own."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset(model)
    if subset and not model.pretrained_cfg.get("label_names"):
        names = ImageNetInfo(subset).label_descriptions()
        config = read_config(request.source) | {"label_names": names}
        Path(request.model).with_name("config.json").write_text(json.dumps(config, indent=2))


class TimmOriginal(ImageOriginal):
    library = "timm"

    def _load(self, class_name: str) -> None:
        """`class_name` is unused, since the config names the architecture."""
        from timm.data import create_transform, resolve_model_data_config

        model = _create_model(self.request.source, seed=0)
        self.missing_weights = _random_weights(model, self.request.source)
        is_embedder = self.options["task"] == "embed"
        self.network = _as_network(model, "pooler_output" if is_embedder else "logits")
        if not is_embedder:
            _save_imagenet_labels(self.request, model)
        data_config = resolve_model_data_config(model)
        self.channels = data_config["input_size"][0]
        self._transform = create_transform(**data_config, is_training=False)

    def _process(self, picture: Any) -> dict[str, Any]:
        return {"pixel_values": self._transform(picture)[None]}
