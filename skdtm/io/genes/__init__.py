"""Gene graphs, and their files."""
