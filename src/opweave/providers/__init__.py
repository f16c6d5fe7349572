"""Providers turn a region of primitives into something callable."""
