"""Finds people's names with a token-classification model. Only `store` loads without the `names` extra."""
