"""`runtime.enable_profiling`: ONNX Runtime's own trace of a run."""

from pathlib import Path

from gpux_tui.base.jobs import Job
from gpux_tui.project.project import Project
from gpux_tui.session.build_store import built_folder, use_build
from gpux_tui.session.plans import Plan
from gpux_tui.session.runner import Runner


def traced(project: Project, plan: Plan, job: Job) -> Plan:
    """Return the plan with its stored build, and with tracing on if the config asks for it."""
    plan = use_build(project, plan, job)
    if not project.config.runtime.enable_profiling:
        return plan
    folder = built_folder(project).parent
    folder.mkdir(parents=True, exist_ok=True)
    return plan.with_spec(profile_prefix=str(folder / "profile"))


def finish_trace(runner: Runner, job: Job) -> Path | None:
    """Write the trace and return its file, or None if tracing is off."""
    if not runner.plan.spec.profile_prefix:
        return None
    return runner.session.end_profiling(job)
