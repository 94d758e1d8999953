"""The web console: a viewer that serves browsers."""
