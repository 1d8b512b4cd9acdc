"""Batch-size and power-limit policies for recurring jobs, and their simulator."""
