"""Inputs that a provider would change or ignore without saying so."""

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.inputs.casting import Feeds
from gpux_tui.session.plans import Plan


def _refuse_overridden_defaults(plan: Plan, feeds: Feeds) -> None:
    title = plan.provider.title
    for port in plan.model.optional_inputs:
        if port.name in feeds:
            cause = f'{title} may ignore a value for "{port.name}", which has a default.'
            raise InputError(cause, "Leave that input out, or run this model on cpu.")


def _refuse_wide_integers(plan: Plan, feeds: Feeds) -> None:
    for name, tensor in feeds.items():
        is_int64 = getattr(tensor, "dtype", None) == np.int64
        if is_int64 and (tensor != tensor.astype(np.int32)).any():
            cause = f'{plan.provider.title} would truncate the values of "{name}" to 32 bits.'
            raise InputError(cause, "Run this model on cpu.")


def refuse_misread_inputs(plan: Plan, feeds: Feeds) -> None:
    if plan.provider.compiles:
        _refuse_overridden_defaults(plan, feeds)
    if plan.provider.cuts_int64:
        _refuse_wide_integers(plan, feeds)


def may_misread_inputs(plan: Plan) -> bool:
    """Return whether `refuse_misread_inputs` has anything to check."""
    may_ignore_values = plan.provider.compiles and bool(plan.model.optional_inputs)
    return may_ignore_values or plan.provider.cuts_int64
