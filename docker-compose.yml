# The demo: `docker compose up`. docs/compose.md explains it, and how to run a real site.
# Health checks, users and listening ports are in deploy/Dockerfile.
name: pulseid-demo

x-build: &build
  context: .
  dockerfile: deploy/Dockerfile

x-service: &service
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-hub: &hub
  PULSEID_REGISTRY: registry:7401
  PULSEID_TRAINER: trainer:7402

x-edge: &edge
  <<: *service
  build: {<<: *build, target: edge}
  depends_on:
    trainer: {condition: service_healthy}

services:
  # Issues credentials and exits. It alone sees the site's key, and the others' credentials.
  site:
    <<: *service
    build: {<<: *build, target: site}
    restart: "no"
    command: [python, /opt/set_up_site.py, --edge=edge-1, --edge=edge-2, --operator=demo]
    environment:
      PULSEID_SERVER: https://gateway:8000
      no_proxy: gateway
    volumes:
      - site:/data
      - registry-data:/data/registry
      - trainer-data:/data/trainer
      - redis-credentials:/data/credentials/redis
      - registry-credentials:/data/credentials/registry
      - trainer-credentials:/data/credentials/trainer
      - gateway-credentials:/data/credentials/gateway
      - edge-1-credentials:/data/credentials/edge-1
      - edge-2-credentials:/data/credentials/edge-2
      - receiver-credentials:/data/credentials/demo

  redis:
    <<: *service
    build: {<<: *build, target: redis}
    # An edge forgets a result once Redis has it, so Redis must neither lose nor evict one.
    command: [--appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction, --save, ""]
    volumes:
      - redis-credentials:/credentials:ro
      - redis-data:/data
    depends_on:
      site: {condition: service_completed_successfully}

  registry:
    <<: *service
    build: {<<: *build, target: registry}
    volumes:
      - registry-credentials:/credentials:ro
      - registry-data:/data/registry
    depends_on:
      site: {condition: service_completed_successfully}

  trainer:
    <<: *service
    build: {<<: *build, target: trainer}
    # The URL holds Redis's password, so it is read at start, where `docker inspect` cannot see it.
    entrypoint:
      [sh, -ec, 'url=$$(cat /credentials/redis-url); export PULSEID_REDIS_URL="$$url"; exec pulseid trainer']
    environment:
      <<: *hub
      # The story asks for each retraining itself, and the receiver never stops.
      PULSEID_RETRAIN_AFTER: "0"
      PULSEID_RETAIN_GB: "1"
    volumes:
      - trainer-credentials:/credentials:ro
      - trainer-data:/data/trainer
    depends_on:
      redis: {condition: service_healthy}
      registry: {condition: service_healthy}

  edge-1:
    <<: *edge
    environment: {<<: *hub, PULSEID_SITE: hub, PULSEID_LISTEN: "0.0.0.0:7403"}
    ports: ["127.0.0.1:${PULSEID_EDGE_PORT:-7403}:7403"]
    volumes:
      - edge-1-credentials:/credentials:ro
      - edge-1-data:/data

  edge-2:
    <<: *edge
    environment: {<<: *hub, PULSEID_SITE: hub, PULSEID_LISTEN: "0.0.0.0:7404"}
    volumes:
      - edge-2-credentials:/credentials:ro
      - edge-2-data:/data

  gateway:
    <<: *service
    build: {<<: *build, target: gateway}
    entrypoint:
      [sh, -ec, 'url=$$(cat /credentials/redis-url); export PULSEID_REDIS_URL="$$url"; exec pulseid gateway']
    environment: {<<: *hub, PULSEID_EDGE: "edge-1:7403,edge-2:7404"}
    ports: ["127.0.0.1:${PULSEID_PORT:-8000}:8000"]
    volumes:
      - gateway-credentials:/credentials:ro
    depends_on:
      edge-1: {condition: service_healthy}
      edge-2: {condition: service_healthy}

  receiver:
    <<: *service
    build: {<<: *build, target: receiver}
    restart: on-failure:3
    command: [--server, "https://gateway:8000", --keep-playing]
    environment:
      no_proxy: gateway
      PULSEID_DEMO_NOTICE: |-
        Console: https://localhost:${PULSEID_PORT:-8000}
        Token:   docker compose run --rm site cat token
        The certificate is this site's own, so a browser will ask before it trusts it.
    volumes:
      - receiver-credentials:/credentials:ro
    depends_on:
      gateway: {condition: service_healthy}

volumes:
  site:
  redis-data:
  registry-data:
  trainer-data:
  edge-1-data:
  edge-2-data:
  redis-credentials:
  registry-credentials:
  trainer-credentials:
  gateway-credentials:
  edge-1-credentials:
  edge-2-credentials:
  receiver-credentials:
