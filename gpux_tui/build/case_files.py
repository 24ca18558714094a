"""Which test cases belong to a project, in a folder that several projects may share."""

from contextlib import suppress
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.records import read_record
from gpux_tui.build.case_records import Case
from gpux_tui.model.parts import EncoderDecoderModel
from gpux_tui.model.reading import Model, read_model
from gpux_tui.project.project import Project
from gpux_tui.project.shared_folder import CASES, OtherProject, ProjectFolders


def case_files(project: Project) -> list[Path]:
    """Return the files of a project's test cases, sorted by name.

    A case in the project's own subfolder hides a shared one of the same name.
    """
    folders = ProjectFolders(project)
    by_name = {path.name: path for path in _own_shared_files(folders)}
    for subfolder in reversed(folders.subfolders(CASES)):
        for path in case_files_in(subfolder):
            by_name[path.name] = path
    return [by_name[name] for name in sorted(by_name)]


def case_files_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*.json") if not path.is_dir()]


def new_case_path(name: str, folders: ProjectFolders) -> Path:
    """Return a path that neither replaces another project's case nor is hidden by an older one."""
    usual_path = folders.folder_for(CASES) / f"{name}.json"
    own_paths = [folder / usual_path.name for folder in folders.subfolders(CASES)]
    is_taken = usual_path.exists() and usual_path not in _own_shared_files(folders)
    if is_taken or any(path.exists() for path in own_paths):
        return own_paths[0]
    return usual_path


def _own_shared_files(folders: ProjectFolders) -> list[Path]:
    """Return the project's cases in the folder that all projects read."""
    paths = case_files_in(folders.folder / CASES)
    if not paths or not folders.neighbours:
        return paths
    cases = {}
    for path in paths:
        with suppress(GpuxError, OSError):
            cases[path] = read_record(path, Case)
    unmarked_hashes = {case.model_hash for case in cases.values() if case.config is None}
    own_paths = []
    for path in paths:
        if path in cases:
            is_own = _is_own(cases[path], folders, unmarked_hashes)
        else:
            is_own = folders.owns_unclaimed_files
        if is_own:
            own_paths.append(path)
    return own_paths


def _is_own(case: Case, folders: ProjectFolders, unmarked_hashes: set[str]) -> bool:
    """Return whether the project replays a case, which it does if the owner stays in doubt.

    A case that names no config here is assigned by its model. `unmarked_hashes` has the models'
    hashes of all the cases that name no config.
    """
    if case.config in folders.names:
        return True
    if folders.is_neighbours(case.config):
        return False
    project = folders.project
    own_hash = project.model.content_hash()
    if case.model_hash == own_hash:
        return True

    fitting, with_same_model = _candidate_owners(case, folders)
    if not _fits(case, project.model):
        only_bare_models_fit = all(neighbour.is_bare for neighbour in fitting)
        return folders.owns_unclaimed_files and only_bare_models_fit and not with_same_model
    # A bare model may be this project's previous one, whose answers the new one must still give.
    may_have_new_model = not project.location.is_bare and own_hash not in unmarked_hashes
    if may_have_new_model:
        return all(neighbour.is_bare for neighbour in with_same_model)
    return not with_same_model


def _candidate_owners(
    case: Case, folders: ProjectFolders
) -> tuple[list[OtherProject], list[OtherProject]]:
    """Return the other projects that the case fits, and those of them whose model recorded it."""
    fitting = []
    with_same_model = []
    for neighbour in folders.neighbours:
        if neighbour.model is None:
            continue
        with suppress(GpuxError, OSError):
            model = read_model(neighbour.model)
            if neighbour.decoder:
                model = EncoderDecoderModel(model, read_model(neighbour.decoder))
            if not _fits(case, model):
                continue
            if model.content_hash() == case.model_hash:
                with_same_model.append(neighbour)
            fitting.append(neighbour)
    return fitting, with_same_model


def _fits(case: Case, model: Model) -> bool:
    """Return whether a case has the model's required inputs, and exactly its outputs."""
    if case.outputs.keys() != {port.name for port in model.outputs}:
        return False
    return all(port.name in case.inputs or port.type.optional for port in model.inputs)
