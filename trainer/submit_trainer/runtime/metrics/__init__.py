"""Reads metrics from what a program prints and writes, for programs that do not use hypertune."""
