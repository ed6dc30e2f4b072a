"""Whether a sender's message helps a receiver, and at which stage it fails."""
