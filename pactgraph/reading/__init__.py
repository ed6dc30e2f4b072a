"""Choosing what to read of an agent's documents. No model is called here."""
