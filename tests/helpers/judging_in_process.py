"""Evaluating a target in this process, which is much quicker than a race."""

import onnxruntime

from gpux_tui.accuracy.evaluator import EvaluatorOptions, LoadedTarget
from gpux_tui.accuracy.limits import Limits
from gpux_tui.accuracy.opening import open_evaluator
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.providers.targets import parse_target
from gpux_tui.session.planning import make_plan

OTHER = "cpu:threads=1"


def evaluator_of(project, data=None, metric=None, limit=None, **limits):
    request = DataRequest(data, limit=limit, metric=metric)
    options = EvaluatorOptions(request, Limits(**limits), keeps_answers=True)
    return open_evaluator(project, options, Job())


def evaluate(evaluator, run):
    plan = make_plan(evaluator.task.project, parse_target(OTHER), Job())
    return evaluator.evaluate(LoadedTarget(plan, None, run), Job())


def evaluate_file(evaluator, model):
    session = onnxruntime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return evaluate(
        evaluator, lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))
    )
