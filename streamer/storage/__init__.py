"""What a run leaves on disk: recordings, exports and overlay videos."""
