"""Answers before and after a run: preflight, profile, compare, doctor and the report."""
