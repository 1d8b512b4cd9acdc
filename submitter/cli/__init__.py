"""The command line: one small file a verb, and every view."""
