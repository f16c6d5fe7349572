"""Placement, and the executable plan."""
