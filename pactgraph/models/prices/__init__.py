"""What calls cost: the published prices, the user's own, and the sums."""
