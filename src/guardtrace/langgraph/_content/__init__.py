"""Finds what there is to judge in messages, states and results, and puts rewrites back."""
