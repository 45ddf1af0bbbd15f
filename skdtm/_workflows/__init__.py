"""What each command does, from files to files, free of argument parsing."""
