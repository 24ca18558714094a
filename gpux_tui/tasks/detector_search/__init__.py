"""Finding the settings of a detector that has no metadata, by trying them on labelled images."""
