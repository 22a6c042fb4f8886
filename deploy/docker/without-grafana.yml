# Leaves Grafana out, so that its image is never pulled. Name this file in COMPOSE_FILE, in .env.
services:
  grafana:
    profiles: [grafana]
