"""Puts guards around each kind of object: models, tools, functions and graphs."""
