"""One turn of an agent. Start at turn.py."""
