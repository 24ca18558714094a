"""An item's image as a person sees it, for drawing answers on."""

from pathlib import Path

from PIL import Image

from gpux_tui.base.jobs import Job
from gpux_tui.inputs.image_files import ImageFile
from gpux_tui.inputs.items import EmbeddedFile, Item, describe_item
from gpux_tui.inputs.kinds import holds_image
from gpux_tui.project.project import Project


def original_image(project: Project, item: Item | None, job: Job) -> Image.Image | None:
    """Return the upright image in RGB, or None if the item is no image."""
    source = item.read() if isinstance(item, EmbeddedFile) else item
    if not isinstance(source, Path | bytes) or not holds_image(project, source):
        return None
    file = ImageFile(source, describe_item(item), None)
    # The warnings about its pixels were given when the model read it.
    return file.decode("RGB", project.config.preprocessing.alpha, job.without_warnings())
