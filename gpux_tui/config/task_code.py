"""The user's own task file and what it needs beside it. They are only read here, and never run."""

# Unlike Path's, the tests of os.path never raise, whatever text they are given.
# ruff: noqa: PTH112, PTH113

import ast
import hashlib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import cache_key, read_bounded

_IMPORT_FUNCTIONS = ("import_module", "__import__")
_MAX_NAME_LENGTH = 255
_MAX_FOLDER_DEPTH = 3


@dataclass(frozen=True)
class Outline:
    """What the text of one module shows."""

    imports: Sequence[str] = ()  # A relative one starts with its dots.
    texts: Sequence[str] = ()  # These literals are short enough to name a file.
    defined: Mapping[str, int] = field(default_factory=dict)  # This is each top-level name's line.
    constants: Mapping[str, object] = field(default_factory=dict)  # These are top-level too.
    used: frozenset[str] = frozenset()
    error: tuple[int, str] | None = None  # This is the line and the cause of a syntax error.


def _imports(node: ast.AST) -> list[str]:
    """Return the modules that a node may import. `from a import b` may import a.b too."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        package = "." * node.level + (f"{node.module}." if node.module else "")
        return [package + alias.name for alias in node.names]
    if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
        function = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        if function in _IMPORT_FUNCTIONS:
            return [str(node.args[0].value)]
    return []


def _defined(tree: ast.Module) -> dict[str, int]:
    lines = {}
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            lines[node.name] = node.lineno
        elif isinstance(node, ast.Import | ast.ImportFrom):
            lines |= {alias.asname or alias.name: node.lineno for alias in node.names}
        elif isinstance(node, ast.Assign):
            lines |= {name.id: node.lineno for name in node.targets if isinstance(name, ast.Name)}
        elif isinstance(node, ast.AnnAssign) and node.value:
            lines[ast.unparse(node.target)] = node.lineno
    return lines


def _constants(tree: ast.Module) -> dict[str, object]:
    values: dict[str, object] = {}
    for node in tree.body:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant):
            values[ast.unparse(node.targets[0])] = node.value.value
        elif isinstance(node, ast.AnnAssign) and isinstance(node.value, ast.Constant):
            values[ast.unparse(node.target)] = node.value.value
    return values


@lru_cache(maxsize=64)
def outline_of(source: bytes) -> Outline:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except SyntaxError as error:
        return Outline(error=(error.lineno or 1, error.msg))
    except (ValueError, RecursionError, MemoryError):
        return Outline(error=(1, "it is not Python in UTF-8, or nests too deeply"))
    imports = []
    texts = []
    used = set()
    for node in ast.walk(tree):
        imports += _imports(node)
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.append(node.value)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            used.add(node.id)
    short_texts = [text for text in dict.fromkeys(texts) if len(text) <= _MAX_NAME_LENGTH]
    return Outline(imports, short_texts, _defined(tree), _constants(tree), frozenset(used))


def _modules_of(name: str, importer: Path, folder: Path) -> Iterator[Path]:
    """Yield the files in the task's folder that an import runs: the module and its packages."""
    level = len(name) - len(name.lstrip("."))
    if level >= len(importer.parents):
        return
    stem = importer.parents[level - 1] if level else folder
    for part in name.lstrip(".").split("."):
        if not part.isidentifier() or not stem.is_relative_to(folder):
            return
        stem = stem / part
        yield from filter(os.path.isfile, [stem / "__init__.py", stem.with_suffix(".py")])


def _files_named(folder: Path, texts: Sequence[str], depth: int = 0) -> Iterator[Path]:
    """Yield the files below a folder that literals name, whole or as "assets" and "keys.txt"."""
    for text in texts:
        name = PurePosixPath(text)
        is_hidden_or_outside = any(part.startswith(".") for part in name.parts)
        path = folder / name
        if is_hidden_or_outside or folder not in path.parents:
            continue
        if os.path.isfile(path):
            yield path
        elif depth < _MAX_FOLDER_DEPTH and os.path.isdir(path):
            yield from _files_named(path, texts, depth + 1)


def _files_at(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path] if os.path.isfile(path) else []
    files = [file for file in sorted(path.rglob("*")) if file.is_file()]
    return [file for file in files if "__pycache__" not in file.parts]


# Each reading is its own object, so that it can have its own workers.
@dataclass(frozen=True, eq=False)
class TaskCode:
    """A task file as it was when it was read, whatever has become of it since."""

    file: Path
    sources: Mapping[Path, bytes] = field(repr=False)  # The modules that it imports are here too.
    listed: Sequence[Path] = ()  # These are the files of `task_files`.

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def outline(self) -> Outline:
        return outline_of(self.sources[self.file])

    def name_of(self, file: Path) -> str:
        return file.relative_to(self.folder).as_posix()

    @cached_property
    def digest(self) -> str:
        """Return a hash of all the code, which is what the user consents to."""
        hashes = {
            self.name_of(file): hashlib.sha256(source).hexdigest()
            for file, source in self.sources.items()
        }
        return cache_key(hashes)

    @cached_property
    def data_files(self) -> list[Path]:
        """Return the files besides code that the task may read: those listed, and those named."""
        texts = [text for source in self.sources.values() for text in outline_of(source).texts]
        files = [*self.listed, *_files_named(self.folder, list(dict.fromkeys(texts)))]
        return [file for file in dict.fromkeys(files) if file not in self.sources]

    @property
    def libraries(self) -> list[str]:
        """Return the names of the modules that must be installed for the task."""
        local = {file.relative_to(self.folder).parts[0] for file in self.sources}
        names = set()
        for source in self.sources.values():
            names |= {name.partition(".")[0] for name in outline_of(source).imports}
        names -= {"", *sys.stdlib_module_names, *(name.removesuffix(".py") for name in local)}
        return sorted(names)


def read_task_code(path: Path, listed_paths: Iterable[Path] = ()) -> TaskCode:
    """Read a task file and the modules beside it that it imports. Raise if one cannot be read."""
    # As in Python, the modules of a link lie beside the file that it leads to.
    file = Path(os.path.realpath(path))
    folder = file.parent
    listed = []
    for listed_path in listed_paths:
        listed += _files_at(listed_path.parent.resolve() / listed_path.name)
    waiting = [file]
    waiting += [each for each in listed if each.suffix == ".py" and folder in each.parents]
    sources: dict[Path, bytes] = {}
    while waiting:
        module = waiting.pop(0)
        if module in sources:
            continue
        if len(sources) >= limits.TASK_MODULES:
            cause = f"{file.name} imports over {limits.TASK_MODULES} modules from its folder."
            raise GpuxError(cause, "Install them as a package, in the Python of task_env.")
        sources[module] = read_bounded(module, limits.TASK_MODULE_BYTES)
        for name in outline_of(sources[module]).imports:
            waiting += _modules_of(name, module, folder)
    return TaskCode(file, sources, listed)
