"""Workers as a scheduler's jobs: what `--batch` submits, watches, replaces and cancels."""
