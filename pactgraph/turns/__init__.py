"""What happens inside a compiled team: one turn of each kind of node, and what turns share."""
