"""Looks inside a loaded model: where two ways of running it part, and where its time goes."""
