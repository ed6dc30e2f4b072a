"""When an edge is worth using: the selector, its calibration, and diagnosis."""
