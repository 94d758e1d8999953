"""The sample recordings."""
