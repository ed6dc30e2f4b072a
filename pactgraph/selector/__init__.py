"""When an edge is worth using: the policy and the selector that a team consults as it runs."""
