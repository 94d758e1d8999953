"""Renders of a morphable head, textured from photographs, with exact labels for the eyes and the pose."""
