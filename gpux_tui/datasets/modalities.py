"""What the columns of a task's data hold."""

from enum import Enum, auto

from gpux_tui.inputs.audio.feeds import takes_audio
from gpux_tui.inputs.text.feeds import reads_text, takes_text
from gpux_tui.project.project import Project

_IMAGE_RANKS = (3, 4)


class Modality(Enum):
    TEXT = auto()
    IMAGE = auto()
    AUDIO = auto()
    VALUE = auto()  # This is one class or one number.
    SPANS = auto()  # These are labelled parts of the row's text, or a tag for each of its words.
    BOXES = auto()  # These are the labelled objects in the row's image.


def usual_columns(project: Project) -> dict[str, Modality]:
    """Return the columns that suit the model's inputs, for a task that takes any kind of item."""
    columns = {"label": Modality.VALUE}
    if takes_text(project):
        columns["text"] = Modality.TEXT
        columns["text_pair"] = Modality.TEXT
    if takes_audio(project):
        return columns | {"audio": Modality.AUDIO}
    ranks = [len(port.type.shape or ()) for port in project.model.inputs]
    if not reads_text(project) and any(rank in _IMAGE_RANKS for rank in ranks):
        columns["image"] = Modality.IMAGE
    return columns
