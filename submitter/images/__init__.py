"""Builds and pushes training images through the docker SDK."""
