"""The frontend for TFLite and for Circle, which extends it."""
