"""Graph files: finding node types, and reading and checking how they are wired."""
