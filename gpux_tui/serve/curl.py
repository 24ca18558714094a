"""An example request to a project's server, written as a curl command."""

import os
import re
import shlex
from pathlib import Path

from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.files import cache_key, write_atomically
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.inputs.text.feeds import reads_text
from gpux_tui.project.project import Project
from gpux_tui.serve import paths
from gpux_tui.serve.audio_calls import is_audio_file
from gpux_tui.serve.calls import Call, json_call, text_bodies
from gpux_tui.serve.events import TOKEN_VARIABLE
from gpux_tui.serve.samples import (
    is_image_file,
    project_sample,
    sample_without_data,
    takes_image_files,
)
from gpux_tui.tasks.opening import task_of

_MAX_INLINE_BYTES = 300


def example_call(project: Project, job: Job) -> Call:
    """Return a request that a person would type."""
    task = task_of(project)
    route = task.route()
    if route == paths.TASK:
        # Only a row of the project's own data or input shows which cells the task takes.
        return project_sample(project, DataRequest(limit=1), job).calls[0]
    if reads_text(project):
        body = text_bodies(route, task.example_item)[0]
        # A person wants to see numbers, not base64.
        body.pop("encoding_format", None)
        return json_call(route, body)
    if route == paths.TRANSCRIPTIONS:
        recordings = filter(is_audio_file, project.folder.iterdir())
        return Call(route, b"", "multipart/form-data", min(recordings, default=Path("clip.wav")))
    if takes_image_files(task, route):
        images = filter(is_image_file, project.folder.iterdir())
        return Call(route, b"", "image/*", min(images, default=Path("photo.jpg")))
    return sample_without_data(project, job).calls[0]


def _name_in_form(file: Path) -> str:
    """curl ends a name at a comma or a semicolon, unless it is quoted."""
    name = str(file)
    if not re.search('[,;"]', name):
        return name
    escaped = name.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'


def _body_arguments(call: Call) -> list[str]:
    """Return curl's arguments for the body. One that is too long to type goes into the cache."""
    if call.file:
        file = call.file
        if file.is_relative_to(Path.cwd()):
            file = file.relative_to(Path.cwd())
        if call.content_type.startswith("multipart/"):
            return ["-F", f"file=@{_name_in_form(file)}"]
        return ["--data-binary", f"@{file}"]
    text = call.body.decode()
    if len(call.body) <= _MAX_INLINE_BYTES and text.isprintable():
        return ["--json", text]
    file = cache_path("requests", f"{cache_key(text)[:8]}.json")
    write_atomically(file, call.body)
    return ["--json", f"@{file}"]


def curl_line(url: str, call: Call) -> str:
    origin = url.removeprefix("http://").replace("127.0.0.1", "localhost")
    words = ["curl", shlex.quote(origin + call.path)]
    if os.environ.get(TOKEN_VARIABLE):
        # The shell fills in the token, so that it is never shown.
        words.append(f'-H "Authorization: Bearer ${TOKEN_VARIABLE}"')
    words.append(shlex.join(_body_arguments(call)))
    return " ".join(words)


def example_line(project: Project, url: str, job: Job) -> str:
    """Return a curl command that calls the model, or else the reason why there is none."""
    try:
        return curl_line(url, example_call(project, job))
    except (GpuxError, OSError) as error:
        return "No example request: " + explain(error)
