"""Files and folders of rows and labels."""
