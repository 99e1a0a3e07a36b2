"""Reads exported spans back and explains them. Of the rest of the package it needs only the names."""
