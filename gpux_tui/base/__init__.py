"""What every layer needs: errors, limits, files, text, jobs and child processes."""
