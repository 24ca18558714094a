"""The files beside its weights that a speech model needs."""

from pathlib import Path

from gpux_tui.base.paths import path_in
from gpux_tui.checkpoints.checkpoint import SETTINGS_FILES, TOKENIZER, settings_folder
from gpux_tui.config.schema import Config
from gpux_tui.tasks.catalogue import task_entry

_CTC_VOCABULARY = "vocab.json"


def vocabulary_name(config: Config) -> str:
    return TOKENIZER if config.model.decoder else _CTC_VOCABULARY


def vocabulary_file(config: Config, folder: Path) -> Path:
    if named := config.transcription.tokenizer:
        path = path_in(folder, named)
        return path / vocabulary_name(config) if path.is_dir() else path
    model = path_in(folder, config.model.source)
    return (settings_folder(model) or model.parent) / vocabulary_name(config)


def speech_files(config: Config, folder: Path) -> dict[str, Path]:
    """Return the vocabulary and the settings beside it by their usual names. Some may not exist."""
    if "transcription" not in task_entry(config.task).sections:
        return {}
    vocabulary = vocabulary_file(config, folder)
    beside = {name: vocabulary.with_name(name) for name in SETTINGS_FILES}
    return beside | {vocabulary_name(config): vocabulary}
