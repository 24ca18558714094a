"""`build`: check a project, run it once, and store the form of its model that loads fastest."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import GpuxError, InputError, RunError
from gpux_tui.base.files import building, write_atomically
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.data.parity import Parity
from gpux_tui.data.sources import make_sample
from gpux_tui.project.info import model_info
from gpux_tui.project.opening import Project
from gpux_tui.running.cases import replay_cases
from gpux_tui.running.explaining import explain_failure
from gpux_tui.running.info import provider_info
from gpux_tui.running.once import open_runner
from gpux_tui.running.plans import Plan, built_folder, make_plan, use_build
from gpux_tui.running.runner import load_in_worker


@dataclass(frozen=True)
class Built:
    provider: dict[str, Any]
    stored: str | None  # the optimized model, or the folder of the provider's engines
    first_run_ms: float | None
    cases: dict[str, Parity]


def _store(project: Project, plan: Plan, job: Job) -> Plan:
    if plan.provider.compiles:
        return make_plan(project, plan.target, job, building=True)
    folder = built_folder(project) / plan.content_key(job)
    if not folder.is_dir():
        with building(folder) as draft:
            load_in_worker(plan.with_spec(save_optimized=str(draft / "model.onnx")), job).close()
    return use_build(project, plan, job)


def build(
    project: Project,
    job: Job,
    provider: str | None = None,
    optimize: bool = True,
    replay: bool = True,
    typed: str | None = None,
) -> Built:
    stores = optimize and project.config.runtime.cache
    prepare = _store if stores else lambda _project, plan, _job: plan
    first_run_ms = None
    with open_runner(project, provider, job, prepare) as runner:
        try:
            sample = make_sample(project, {}, typed)
        except InputError as error:
            if typed:
                raise
            job.warn(f"The model loads, but was not run. {error}")
        else:
            try:
                _, first_run_ms = runner.run(sample.feeds, job, project.config.runtime.timeout)
            except RunError as error:
                raise RunError(
                    explain_failure(error, project.model, sample), log=error.log
                ) from error
        cases = replay_cases(runner, job) if replay else {}
    plan = runner.plan
    built = Path(plan.spec.model) if plan.spec.model != str(plan.model.path) else None
    if moved := [
        f"{name}: {case.reason}" for name, case in cases.items() if case.status == "differ"
    ]:
        if built:
            shutil.rmtree(built.parent, ignore_errors=True)
        raise GpuxError(
            f"The answers on {plan.target} have moved. {'; '.join(moved)}.",
            "If that is intended, record the cases again or widen tolerance in gpux.yml.",
        )
    for old in built_folder(project).glob("[!.]*"):
        if not built or old != built.parent:
            with contextlib.suppress(OSError):  # on Windows, a server may have it open
                shutil.rmtree(old)
    info = provider_info(plan)
    folder = built_folder(project).parent
    model_info(project).save(folder / "model_info.json")
    write_atomically(folder / "provider_info.json", to_json({"format_version": 1, **info}))
    engines = (value for name, value in plan.spec.options.items() if "cache" in name.lower())
    stored = str(built) if built else next((path for path in engines if Path(path).is_dir()), None)
    return Built(info, stored, first_run_ms, cases)
