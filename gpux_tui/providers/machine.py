"""Every provider's state in every environment, and the choices that follow from it."""

import sys
import threading
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.engine.machine.hardware import Hardware
from gpux_tui.providers.catalogue import CATALOGUE, PROVIDERS, Provider
from gpux_tui.providers.probe import (
    Installation,
    ProviderState,
    Report,
    absent_hardware,
    probe_environment,
    stored_report,
)
from gpux_tui.providers.targets import Target
from gpux_tui.workers.environments import (
    DEFAULT,
    Environment,
    find_environment,
    list_environments,
)

_SYSTEMS = {"linux": "Linux", "win32": "Windows", "darwin": "macOS"}
_DEVICE_CHOICES = {"device", "device_id", "device_type", "backend_type", "backend_path"}
# By environment. The second to ask waits, then finds the first one's cache.
_probing: dict[str, threading.Lock] = defaultdict(threading.Lock)


@dataclass(frozen=True)
class Machine:
    reports: list[Report]
    states: list[ProviderState]  # in order of priority, then of environment

    def state_of(self, provider: str, env: str | None = None) -> ProviderState:
        """The first environment in which a provider is ready, else the first that has it.

        Another machine counts only where its environment is named.
        """
        states = [s for s in self.states if s.name == provider]
        states = [s for s in states if (s.env == env if env else not s.host)]
        ready = [state for state in states if state.status == "ready"]
        host = next((report.host for report in self.reports if report.env == env), None)
        return (ready or states or [_absent(PROVIDERS[provider], env, host)])[0]

    def is_unknown(self, provider: str, env: str | None) -> bool:
        """Whether only a thorough probe could tell its state."""
        reports = [r for r in self.reports if (r.env == env if env else not r.host)]
        return any(provider in r.untried or (r.host and not r.fingerprint) for r in reports)

    @property
    def hosts(self) -> dict[str, Hardware | None]:
        """The other machines, with their hardware if they were reached."""
        reached_last = sorted(self.reports, key=lambda report: report.hardware is not None)
        return {report.host: report.hardware for report in reached_last if report.host}

    @property
    def is_quick(self) -> bool:
        """Whether a thorough probe could tell more."""
        return any(report.host or report.untried for report in self.reports)

    @property
    def ready(self) -> list[ProviderState]:
        """One state for each provider of ONNX Runtime that works here, in order of priority."""
        states = (self.state_of(provider.name) for provider in CATALOGUE if provider.runs_onnx)
        return [state for state in states if state.status == "ready"]

    def auto_order(self, env: str | None = None) -> list[ProviderState]:
        states = (self.state_of(p.name, env) for p in CATALOGUE if p.runs_onnx)
        return [s for s in states if s.status == "ready" and not s.software_adapter]

    def auto_reason(self) -> str:
        if not (order := self.auto_order()):
            return "auto has nothing to pick: no provider is ready."
        before = list(PROVIDERS)[: list(PROVIDERS).index(order[0].name)]
        skipped = ""
        for state in map(self.state_of, before):
            if state.software_adapter:
                skipped += f"; {state.name} is a software adapter"
            elif state.status == "broken":
                skipped += f"; {state.name} is broken"
        return f"auto picks {order[0].name}, the first ready provider in this order{skipped}."

    def ready_targets(self) -> list[Target]:
        """Every ready provider, with CPU first as the baseline."""
        return sorted((Target(s.name) for s in self.ready), key=lambda t: t.provider != "cpu")


def _absent(provider: Provider, env: str | None = None, host: str | None = None) -> ProviderState:
    if env and host:
        return ProviderState(
            name=provider.name,
            env=env,
            host=host,
            status="missing",
            reason=f"The environment {env}, on {host}, lacks {provider.title}.",
            fix=f"gpux env add {provider.name}-{env} --ssh {host} --for {provider.name}",
        )
    if sys.platform not in provider.platforms:
        systems = " and ".join(_SYSTEMS[name] for name in provider.platforms)
        reason = f"{provider.title} runs on {systems} only."
        return ProviderState(name=provider.name, env=DEFAULT, status="unsupported", reason=reason)
    lacking = absent_hardware(provider)
    where = f"The environment {env} lacks" if env else "No environment has"
    return ProviderState(
        name=provider.name,
        env=env or DEFAULT,
        status="missing",
        reason=f"{where} {provider.title}. {lacking}".strip(),
        lacks_hardware=bool(lacking),
        fix=f"gpux env add {provider.name}",
    )


def _probe(
    environment: Environment, job: Job, refresh: bool = False, others: Collection[str] = ()
) -> Report:
    while not _probing[environment.name].acquire(timeout=0.05):
        job.check()
    try:
        return probe_environment(environment, job, refresh, others)
    finally:
        _probing[environment.name].release()


def _machine_of(reports: list[Report]) -> Machine:
    states: list[ProviderState] = []
    for provider in CATALOGUE:
        found = [s for report in reports for s in report.states if s.name == provider.name]
        is_here = any(not s.host for s in found) or any(
            provider.name in report.untried for report in reports if not report.host
        )
        states += found if is_here else [_absent(provider), *found]
    return Machine(reports, states)


def _unreached(environment: Environment, error: GpuxError | None = None) -> Report:
    place: dict[str, Any] = {"env": environment.name, "host": environment.host.name}
    report = Report(**place, fingerprint="", installation=Installation(), states=[])
    if error:
        last = stored_report(environment)
        names = [state.name for state in last.states] if last else []
        place |= {"reason": error.cause, "fix": error.remedy, "log": getattr(error, "log", "")}
        report.states = [
            ProviderState(name=name, status="broken", **place) for name in names or ["cpu"]
        ]
    return report


def probe_machine(job: Job, refresh: bool = False, thorough: bool = False) -> Machine:
    """Only a thorough probe connects to other machines, and tries PyTorch and ExecuTorch.

    Any other takes their states from the last one.
    """
    others = PROVIDERS if thorough else ()

    def remote(environment: Environment) -> Report:
        if not thorough:
            return stored_report(environment) or _unreached(environment)
        try:
            report = _probe(environment, job, refresh, others)
            return report.model_copy(update={"hardware": environment.host.hardware()})
        except GpuxError as error:
            return _unreached(environment, error)

    environments = list_environments()
    with ThreadPoolExecutor() as pool:  # so that the waits for silent machines do not add up
        there = pool.map(remote, [each for each in environments if each.ssh])
        here = [_probe(each, job, refresh, others) for each in environments if not each.ssh]
        return _machine_of([*here, *there])


def _probe_for(target: Target, job: Job) -> Machine:
    """The environments that it could run in, up to the first in which it is ready."""
    local = (each for each in list_environments() if not each.ssh)
    reports: list[Report] = []
    for environment in [find_environment(target.env)] if target.env else local:
        reports.append(_probe(environment, job, others=[target.provider]))
        if any((s.name, s.status) == (target.provider, "ready") for s in reports[-1].states):
            break
    return _machine_of(reports)


def probe_named(env: str | None, job: Job) -> Machine:
    """With the present state of this environment, wherever it is."""
    for environment in list_environments():
        if environment.ssh and environment.name == env:
            _probe(environment, job)
    return probe_machine(job)


def choose_environment(target: Target, job: Job) -> tuple[Environment, ProviderState]:
    """Where a target runs. Raises, with the reason and the fix, if its provider is not ready."""
    state = _probe_for(target, job).state_of(target.provider, target.env)
    # The probe tries a provider's default device only, and another may work.
    names_device = _DEVICE_CHOICES & {*target.settings, *target.options}
    other_device = state.status == "broken" and state.runtime and names_device
    if state.status != "ready" and not other_device:
        title = PROVIDERS[target.provider].title
        fix = f"Fix: {state.fix}" if state.fix else "Choose another provider."
        raise GpuxError(f"{title} is {state.status}. {state.reason}", fix)
    return find_environment(state.env), state
