"""One family of errors. The fronts map it to exit statuses, HTTP statuses and messages."""

from gpux_tui.base.advice import Advice, CommandLineHint, join_advice


class GpuxError(RuntimeError):
    """A failure that the user can act on. Its text gives the cause, then the remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(join_advice([cause, remedy]))
        self.cause = cause
        self.remedy = remedy


class InputError(GpuxError, ValueError):
    """The values given to a model do not fit its inputs."""


class BadSetting(InputError):
    """A field of a request, or a setting of a generation, has a value that is not accepted."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{name} is not valid: {problem[:1].lower()}{problem[1:]}.")
        self.name = name


class ModelError(GpuxError):
    """A file is not a whole ONNX model."""


class MissingFile(GpuxError, FileNotFoundError):
    """A named file is not there."""


class RunError(GpuxError):
    """ONNX Runtime refused to load or run a model."""

    def __init__(self, cause: str, remedy: str = "", log: str = "") -> None:
        super().__init__(cause, remedy)
        self.log = log


class WorkerDied(RunError):
    """The process that held a session is gone."""


class HostLost(WorkerDied):
    """A remote host cannot be reached."""


class HostFiles(RunError):
    """A remote host cannot store a file."""


class RunTimeout(RunError, TimeoutError):
    """One inference took longer than its timeout."""


class Unavailable(GpuxError):
    """A request cannot be taken now, but may succeed if it is sent again later."""


class Cancelled(Exception):
    """The user stopped the work. It is no GpuxError, so it is never recorded as a failure."""


def explain(error: BaseException) -> str:
    """Return the message that the user sees for any error."""
    if isinstance(error, GpuxError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        return f"{error.strerror}{where}. Check the path, its permissions and the free space."
    hint = CommandLineHint(" Use --verbose to see the traceback.")
    return Advice(f"Unexpected {type(error).__name__}: {error}.", hint)
