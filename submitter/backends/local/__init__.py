"""This machine: trials as processes or as containers, under Vertex's contract."""
