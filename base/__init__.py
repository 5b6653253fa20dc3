"""What every other part stands on: errors, files, and the state of the process."""
