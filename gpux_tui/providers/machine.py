"""Every provider's state in every environment, and the choices that follow from it."""

import sys
import threading
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.engine.machine.hardware import Hardware
from gpux_tui.providers.catalogue import CATALOGUE, PROVIDERS, Provider
from gpux_tui.providers.probe import (
    Installation,
    ProbeReport,
    ProviderState,
    describe_absent_hardware,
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
_DEVICE_KEYS = {"device", "device_id", "device_type", "backend_type", "backend_path"}
# Each environment has a lock, so the second to probe it waits and then finds the first one's cache.
_probe_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
_CANCEL_POLL_SECONDS = 0.05


def _is_in_scope(item: ProviderState | ProbeReport, env: str | None) -> bool:
    """Tell whether it is of the environment `env`, or of this machine if `env` is None."""
    return item.env == env if env else not item.host


@dataclass(frozen=True)
class Machine:
    """What the probes found, here and in environments on other hosts."""

    reports: list[ProbeReport]
    states: list[ProviderState]  # They are in order of priority, and then of environment.

    def state_of(self, provider: str, env: str | None = None) -> ProviderState:
        """Return a provider's state in the first environment where it is ready, or else present.

        Another machine counts only where its environment is named.
        """
        states = [
            state for state in self.states if state.name == provider and _is_in_scope(state, env)
        ]
        for state in states:
            if state.status == "ready":
                return state
        if states:
            return states[0]
        host = next((report.host for report in self.reports if report.env == env), None)
        return _absent_state(PROVIDERS[provider], env, host)

    def is_unknown(self, provider: str, env: str | None) -> bool:
        """Tell whether only a thorough probe could tell a provider's state."""
        for report in self.reports:
            is_unreached = report.host and not report.fingerprint
            if _is_in_scope(report, env) and (is_unreached or provider in report.untried):
                return True
        return False

    @property
    def hosts(self) -> dict[str, Hardware | None]:
        """Give the other machines, with their hardware if they were reached."""
        # A host may have several reports. One with hardware comes last, and replaces the others.
        reports = sorted(self.reports, key=lambda report: report.hardware is not None)
        return {report.host: report.hardware for report in reports if report.host}

    @property
    def is_quick(self) -> bool:
        """Tell whether a thorough probe could find out more."""
        return any(report.host or report.untried for report in self.reports)

    @property
    def ready(self) -> list[ProviderState]:
        """List a state for each provider of ONNX Runtime that works here, in order of priority."""
        return self._ready_in(None)

    def _ready_in(self, env: str | None) -> list[ProviderState]:
        states = [self.state_of(provider.name, env) for provider in CATALOGUE if provider.runs_onnx]
        return [state for state in states if state.status == "ready"]

    def auto_order(self, env: str | None = None) -> list[ProviderState]:
        """Return the providers that `auto` may pick, best first."""
        return [state for state in self._ready_in(env) if not state.software_adapter]

    def auto_reason(self) -> str:
        """Say which provider `auto` picks, and why it passes over any before that."""
        order = self.auto_order()
        if not order:
            return "auto has nothing to pick: no provider is ready."
        picked = order[0].name
        clauses = [f"auto picks {picked}, the first ready provider in this order"]
        for name in PROVIDERS:
            if name == picked:
                break
            state = self.state_of(name)
            if state.software_adapter:
                clauses.append(f"{name} is a software adapter")
            elif state.status == "broken":
                clauses.append(f"{name} is broken")
        return "; ".join(clauses) + "."

    def ready_targets(self) -> list[Target]:
        """Return a target for every ready provider, with CPU first as the baseline."""
        targets = [Target(state.name) for state in self.ready]
        return sorted(targets, key=lambda target: target.provider != "cpu")


def _absent_state(
    provider: Provider, env: str | None = None, host: str | None = None
) -> ProviderState:
    """Return the state of a provider that no probe found."""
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
    hardware_note = describe_absent_hardware(provider)
    subject = f"The environment {env} lacks" if env else "No environment has"
    return ProviderState(
        name=provider.name,
        env=env or DEFAULT,
        status="missing",
        reason=f"{subject} {provider.title}. {hardware_note}".strip(),
        lacks_hardware=bool(hardware_note),
        fix=f"gpux env add {provider.name}",
    )


def _probe(
    environment: Environment, job: Job, refresh: bool = False, other_runtimes: Collection[str] = ()
) -> ProbeReport:
    lock = _probe_locks[environment.name]
    while not lock.acquire(timeout=_CANCEL_POLL_SECONDS):
        job.check()
    try:
        return probe_environment(environment, job, refresh, other_runtimes)
    finally:
        lock.release()


def _combine_reports(reports: list[ProbeReport]) -> Machine:
    """Order the probed states by provider, and add one for each provider that is absent here."""
    probed = [state for report in reports for state in report.states]
    local_providers = {state.name for state in probed if not state.host}
    for report in reports:
        if not report.host:
            local_providers.update(report.untried)

    states: list[ProviderState] = []
    for provider in CATALOGUE:
        if provider.name not in local_providers:
            states.append(_absent_state(provider))
        states += [state for state in probed if state.name == provider.name]
    return Machine(reports, states)


def _unreached_report(environment: Environment) -> ProbeReport:
    return ProbeReport(
        env=environment.name,
        host=environment.host.name,
        fingerprint="",
        installation=Installation(),
        states=[],
    )


def _failed_report(environment: Environment, error: GpuxError) -> ProbeReport:
    """Return a report in which the error has broken each provider that was last seen there."""
    last_report = stored_report(environment)
    names = ["cpu"]
    if last_report and last_report.states:
        names = [state.name for state in last_report.states]
    report = _unreached_report(environment)
    report.states = [
        ProviderState(
            name=name,
            env=report.env,
            host=report.host,
            status="broken",
            reason=error.cause,
            fix=error.remedy,
            log=getattr(error, "log", ""),
        )
        for name in names
    ]
    return report


def probe_machine(job: Job, refresh: bool = False, thorough: bool = False) -> Machine:
    """Find the state of every provider in every environment.

    Only a thorough probe connects to other machines, and tries PyTorch and ExecuTorch. Any other
    takes their states from the last thorough one.
    """
    other_runtimes = PROVIDERS if thorough else ()

    def probe_remote(environment: Environment) -> ProbeReport:
        if not thorough:
            return stored_report(environment) or _unreached_report(environment)
        try:
            report = _probe(environment, job, refresh, other_runtimes)
            return report.model_copy(update={"hardware": environment.host.hardware()})
        except GpuxError as error:
            return _failed_report(environment, error)

    environments = list_environments()
    remote = [environment for environment in environments if environment.ssh]
    local = [environment for environment in environments if not environment.ssh]
    # Other machines are probed in parallel, so that the waits for silent ones do not add up.
    with ThreadPoolExecutor() as pool:
        remote_reports = pool.map(probe_remote, remote)
        reports = [_probe(environment, job, refresh, other_runtimes) for environment in local]
        reports += remote_reports
    return _combine_reports(reports)


def _probe_for(target: Target, job: Job) -> Machine:
    """Probe the environments that a target could run in, up to the first in which it is ready."""
    candidates = [environment for environment in list_environments() if not environment.ssh]
    if target.env:
        candidates = [find_environment(target.env)]
    reports = []
    for environment in candidates:
        report = _probe(environment, job, other_runtimes=[target.provider])
        reports.append(report)
        ready_providers = [state.name for state in report.states if state.status == "ready"]
        if target.provider in ready_providers:
            break
    return _combine_reports(reports)


def probe_named(env: str | None, job: Job) -> Machine:
    """Probe this machine, and also connect to the environment `env` if it is on another."""
    for environment in list_environments():
        if environment.ssh and environment.name == env:
            _probe(environment, job)
    return probe_machine(job)


def _may_work_on_named_device(target: Target, state: ProviderState) -> bool:
    # The probe tries only a provider's default device, so another may work where that is broken.
    names_device = not _DEVICE_KEYS.isdisjoint([*target.settings, *target.options])
    return names_device and state.status == "broken" and bool(state.runtime)


def choose_environment(target: Target, job: Job) -> tuple[Environment, ProviderState]:
    """Return where a target runs. Raise, with the reason and the fix, if it is ready nowhere."""
    state = _probe_for(target, job).state_of(target.provider, target.env)
    if state.status != "ready" and not _may_work_on_named_device(target, state):
        title = PROVIDERS[target.provider].title
        fix = "Fix: " + state.fix if state.fix else "Choose another provider."
        raise GpuxError(f"{title} is {state.status}. {state.reason}", fix)
    return find_environment(state.env), state
