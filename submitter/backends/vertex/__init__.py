"""Vertex AI, and the Google services around it."""
