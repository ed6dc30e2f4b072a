"""What many runs cost, where the money went, and what would save most."""
