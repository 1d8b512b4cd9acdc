"""Samplers, stopping rules, and the one loop that drives any Runner."""
