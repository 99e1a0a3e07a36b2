"""Measures guardtrace beside UiPath's own clients, on loopback."""
