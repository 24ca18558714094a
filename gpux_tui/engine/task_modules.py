"""Importing a task file and the modules beside it, from the text that the user consented to.

Their folder is not put on `sys.path`. So no other file there can run, an edit cannot reach a worker
that is running, and no bytecode is written to the project.
"""

import linecache
import sys
from collections.abc import Mapping, Sequence
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType


class _HeldLoader(SourceLoader):
    def __init__(self, file: Path, source: bytes) -> None:
        self._file = str(file)
        self._source = source

    def get_filename(self, fullname: str) -> str:
        return self._file

    def get_data(self, path: str) -> bytes:
        return self._source if path == self._file else Path(path).read_bytes()

    def exec_module(self, module: ModuleType) -> None:
        code = self.source_to_code(self._source, self._file)
        # With no time in its entry, a traceback shows this text and not the file's.
        lines = decode_source(self._source).splitlines(keepends=True)
        linecache.cache[self._file] = (len(self._source), None, lines, self._file)
        exec(code, module.__dict__)


class HeldModules(MetaPathFinder):
    def __init__(self, folder: Path, sources: Mapping[str, bytes]) -> None:
        """`sources` has the text of each file, by its path."""
        self._folder = folder
        self._sources = {Path(file): source for file, source in sources.items()}

    def _spec(self, name: str, file: Path) -> ModuleSpec:
        spec = spec_from_file_location(name, file, loader=_HeldLoader(file, self._sources[file]))
        assert spec is not None
        return spec

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        stem = self._folder.joinpath(*fullname.split("."))
        if path is not None and str(stem.parent) not in path:
            return None  # Its package is an installed one.
        for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
            if file in self._sources:
                return self._spec(fullname, file)
        # As in Python, a folder with no __init__.py gives way to an installed package.
        holds_modules = any(stem in file.parents for file in self._sources)
        if not holds_modules or (path is None and PathFinder.find_spec(fullname)):
            return None
        package = ModuleSpec(fullname, None, is_package=True)
        package.submodule_search_locations = [str(stem)]
        return package

    def run(self, file: Path) -> ModuleType:
        """Import the task file, which may then import the others."""
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        is_free = file.stem.isidentifier() and file.stem not in sys.modules
        spec = self._spec(file.stem if is_free else "gpux_task", file)
        module = module_from_spec(spec)
        sys.modules[spec.name] = module
        assert spec.loader is not None
        spec.loader.exec_module(module)
        return module
