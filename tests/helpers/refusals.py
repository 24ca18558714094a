"""Errors as the command line words them."""

import contextlib
import re

import pytest

from gpux_tui.base.errors import GpuxError
from gpux_tui.cli.advice import in_flags


@contextlib.contextmanager
def refusal(pattern):
    """Expect an error whose message, as the command line words it, matches the pattern."""
    with pytest.raises(GpuxError) as raised:
        yield
    message = in_flags(raised.value.args[0])
    assert re.search(pattern, message), message
