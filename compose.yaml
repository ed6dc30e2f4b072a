# Jaeger 2 with in-memory storage, for `pactgraph run --trace`. Start it with: docker compose up -d
services:
  jaeger:
    image: cr.jaegertracing.io/jaegertracing/jaeger:2.15.0
    ports:
      - "127.0.0.1:16686:16686" # the UI
      - "127.0.0.1:4318:4318" # OTLP over HTTP
