"""The parts of `EyeTracker`: the search for faces, their tracks, and their identities."""
