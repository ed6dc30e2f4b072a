"""A support desk behind FastAPI. docs/production.md explains it."""
