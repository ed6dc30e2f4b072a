"""OpenTelemetry spans and metrics: `spans` makes them, `setup` chooses where they go, and `export` sends them."""
