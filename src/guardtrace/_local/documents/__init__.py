"""Reads a file's bytes as what can be judged: its text, and the pictures that only a model can read.

`reader.read` is the way in. It gives every format but plain text to a worker process.
"""
