# An edge on another machine. It only dials out to the hub; docs/compose.md has the steps.
name: pulseid-edge

x-service: &service
  build: {context: .., dockerfile: deploy/Dockerfile, target: edge}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

services:
  # Unpacks the credentials that the hub issued, from standard input.
  join:
    <<: *service
    profiles: [join]
    entrypoint: [tar, --extract, --file=-, --directory=/credentials]
    network_mode: none
    volumes:
      - edge-credentials:/credentials

  edge:
    <<: *service
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      PULSEID_REGISTRY: ${PULSEID_HUB:?give the address or name of the hub}:7401
      PULSEID_TRAINER: ${PULSEID_HUB:?give the address or name of the hub}:7402
    ports: ["${PULSEID_EDGE_IP:-127.0.0.1}:${PULSEID_EDGE_PORT:-7403}:7403"]
    volumes:
      - edge-credentials:/credentials:ro
      - edge-data:/data

volumes:
  edge-credentials:
  edge-data:
