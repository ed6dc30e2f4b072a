"""Fit a selector's policy on labelled examples, and diagnose where messages fail."""
