"""The parts of the Config pane: the file under the editor, its problems, and the reload log."""
