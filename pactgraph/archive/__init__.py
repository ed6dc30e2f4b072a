"""Folders of saved runs: writing one for every run, and reading them back."""
