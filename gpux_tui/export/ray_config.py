"""The serve.yaml that Ray Serve deploys an exported folder from."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.config.edits import block, inline
from gpux_tui.engine.machine.hardware import usable_cores
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.targets import Target

FILE = "serve.yaml"
_USUAL_REPLICAS = 2
_TEMPLATE = """\
# Start it with: serve run serve.yaml
# Every node needs gpux-tui with its extra "ray", and this folder.{runtime}
proxy_location: EveryNode
http_options:
  host: {host}
  port: {port}

applications:
  - name: {name}
    route_prefix: /
    import_path: gpux_tui.serve.ray_deployment:application
    args:
      # A replica takes the project from its working directory if this export is there, as with
      # runtime_env.working_dir. Otherwise it takes it from this folder on its own node.
      name: {project}
      folder: {folder}
    deployments:
      - name: Model{deployment}
"""


@dataclass(frozen=True)
class Scale:
    replicas: int | None = None
    most_replicas: int | None = None  # which turns autoscaling on
    gpus: float | None = None  # for each replica

    def __post_init__(self) -> None:
        if self.most_replicas is not None and self.most_replicas < (self.replicas or 1):
            raise GpuxError(
                "--max-replicas is less than --replicas.", "Raise the maximum, or leave it out."
            )
        if self.gpus is not None and not 0 <= self.gpus <= 1:
            cause = f"A replica runs on one GPU, so it cannot use {self.gpus:g}."
            raise GpuxError(cause, "Give 1, or a fraction such as 0.5, and add replicas.")


def _deployment(project: Project, target: Target, scale: Scale) -> dict[str, Any]:
    serving, runs = (
        project.config.serving,
        project.config.serving.max_workers * (target.streams or 1),
    )
    least = scale.replicas or (1 if scale.most_replicas else _USUAL_REPLICAS)
    # No more than lets them all start on a machine like this one.
    share = usable_cores() / (scale.most_replicas or least)
    cpus = min(share, target.threads * runs) if target.threads else share
    gpus = int(PROVIDERS[target.provider].vendor in ("NVIDIA", "AMD"))
    resources = {
        "num_cpus": int(cpus) or max(math.floor(100 * cpus) / 100, 0.01),
        "num_gpus": gpus if scale.gpus is None else scale.gpus,
    }
    at_once = max(2 * serving.batch_size * runs, 4)
    scales_at = at_once // 2
    if project.task_entry.generates:
        at_once = limits.GENERATIONS
        scales_at = 2 * runs
    scaling = {
        "min_replicas": least,
        "max_replicas": scale.most_replicas,
        "target_ongoing_requests": scales_at,
    }
    return {
        **({"autoscaling_config": scaling} if scale.most_replicas else {"num_replicas": least}),
        "max_ongoing_requests": min(at_once, serving.max_queue),
        "max_queued_requests": serving.max_queue,
        "ray_actor_options": resources,
    }


def install_commands(target: Target) -> list[str]:
    """What each node must run first, since gpux-tui itself has only the CPU runtime."""
    return [] if target.provider == "cpu" else [f"gpux env add {target.provider}"]


def serve_yaml(project: Project, target: Target, scale: Scale, name: str, folder: Path) -> str:
    if scale.gpus and project.target.provider == "cpu":
        raise GpuxError(
            "The export runs on cpu, so a replica would not use the GPU that it reserves.",
            "Leave out --gpus-per-replica, or set runtime.gpu.backend to a provider such as cuda.",
        )
    serving = project.config.serving
    return _TEMPLATE.format(
        runtime="".join(f"\n# Its runtime comes from: {each}" for each in install_commands(target)),
        host=inline(serving.host),
        port=serving.port or 8000,  # Ray's own, since it cannot take a free one
        name=inline(name),
        project=inline(project.name),
        folder=inline(str(folder)),
        deployment=block(_deployment(project, target, scale), 6),
    )
