"""Fits an unchanged program to Vertex's contract: its arguments, its folders and the files that it leaves."""
