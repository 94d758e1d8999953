"""Trains the shipped eye networks: teachers learn from renders and label photographs, and students learn from both."""
