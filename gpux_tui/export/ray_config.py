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
_DEFAULT_REPLICAS = 2
_DEFAULT_PORT = 8000  # This is Ray's own. It stands in for 0, since Ray cannot pick a free port.
_MIN_CPUS = 0.01
_MIN_ONGOING_REQUESTS = 4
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
      folder: {folder}{trust}
    deployments:
      - name: Model{deployment}
"""


@dataclass(frozen=True)
class Scale:
    """How many replicas Ray runs, and what each one reserves."""

    replicas: int | None = None
    max_replicas: int | None = None  # Setting this turns autoscaling on.
    gpus_per_replica: float | None = None

    def __post_init__(self) -> None:
        if self.max_replicas is not None and self.max_replicas < (self.replicas or 1):
            raise GpuxError(
                "--max-replicas is less than --replicas.", "Raise the maximum, or leave it out."
            )
        if self.gpus_per_replica is not None and not 0 <= self.gpus_per_replica <= 1:
            cause = f"A replica runs on one GPU, so it cannot use {self.gpus_per_replica:g}."
            raise GpuxError(cause, "Give 1, or a fraction such as 0.5, and add replicas.")

    @property
    def min_replicas(self) -> int:
        if self.replicas:
            return self.replicas
        return 1 if self.max_replicas else _DEFAULT_REPLICAS


def _concurrent_runs(project: Project, target: Target) -> int:
    return project.config.serving.max_workers * (target.streams or 1)


def _cpus_per_replica(project: Project, target: Target, scale: Scale) -> float:
    # All the replicas must be able to start on a machine like this one.
    cpus = usable_cores() / (scale.max_replicas or scale.min_replicas)
    if target.threads:
        cpus = min(cpus, target.threads * _concurrent_runs(project, target))
    if cpus >= 1:
        return math.floor(cpus)
    return max(math.floor(100 * cpus) / 100, _MIN_CPUS)


def _gpus_per_replica(target: Target, scale: Scale) -> float:
    if scale.gpus_per_replica is not None:
        return scale.gpus_per_replica
    return 1 if PROVIDERS[target.provider].vendor in ("NVIDIA", "AMD") else 0


def _ongoing_requests(project: Project, target: Target) -> tuple[int, int]:
    """Return how many requests a replica may hold, and how many autoscaling aims to give it."""
    runs = _concurrent_runs(project, target)
    if project.task_entry.generates:
        return limits.GENERATIONS, 2 * runs
    # One batch can wait behind each that is running.
    maximum = max(2 * project.config.serving.batch_size * runs, _MIN_ONGOING_REQUESTS)
    return maximum, maximum // 2


def _deployment(project: Project, target: Target, scale: Scale) -> dict[str, Any]:
    max_queue = project.config.serving.max_queue
    max_requests, target_requests = _ongoing_requests(project, target)
    deployment: dict[str, Any] = {}
    if scale.max_replicas:
        deployment["autoscaling_config"] = {
            "min_replicas": scale.min_replicas,
            "max_replicas": scale.max_replicas,
            "target_ongoing_requests": target_requests,
        }
    else:
        deployment["num_replicas"] = scale.min_replicas
    deployment["max_ongoing_requests"] = min(max_requests, max_queue)
    deployment["max_queued_requests"] = max_queue
    deployment["ray_actor_options"] = {
        "num_cpus": _cpus_per_replica(project, target, scale),
        "num_gpus": _gpus_per_replica(target, scale),
    }
    return deployment


def install_commands(target: Target) -> list[str]:
    """Return what each node must run first, since gpux-tui itself has only the CPU runtime."""
    return [] if target.provider == "cpu" else [f"gpux env add {target.provider}"]


def serve_yaml(project: Project, target: Target, scale: Scale, name: str, folder: Path) -> str:
    if scale.gpus_per_replica and project.target.provider == "cpu":
        raise GpuxError(
            "The export runs on cpu, so a replica would not use the GPU that it reserves.",
            "Leave out --gpus-per-replica, or set runtime.gpu.backend to a provider such as cuda.",
        )
    serving = project.config.serving
    comments = [f"\n# Its runtime comes from: {command}" for command in install_commands(target)]
    return _TEMPLATE.format(
        runtime="".join(comments),
        host=inline(serving.host),
        port=serving.port or _DEFAULT_PORT,
        name=inline(name),
        project=inline(project.name),
        folder=inline(str(folder)),
        trust="\n      trust: true  # The task file may run." if project.task_code else "",
        deployment=block(_deployment(project, target, scale), 6),
    )
