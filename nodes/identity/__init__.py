"""Recognising enrolled people by eye or by ear."""
