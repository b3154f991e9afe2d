# A real site, laid over docker-compose.yml: no simulator, no demo emitters, volumes of its own.
#   docker compose -f docker-compose.yml -f deploy/site.yml up --detach
# Ports stay on loopback until PULSEID_HUB_IP names an address of this machine.
name: pulseid-site

services:
  site:
    command:
      - python
      - /opt/set_up_site.py
      - --edge=edge-1
      - --edge=edge-2
      - --host=${PULSEID_HUB_IP:-127.0.0.1}
      - --host=${PULSEID_HUB_NAME:-localhost}

  registry:
    ports: ["${PULSEID_HUB_IP:-127.0.0.1}:7401:7401"]

  trainer:
    ports: ["${PULSEID_HUB_IP:-127.0.0.1}:7402:7402"]
    # An empty value is the trainer's default.
    environment:
      PULSEID_RETRAIN_AFTER: ${PULSEID_RETRAIN_AFTER:-}
      PULSEID_RETAIN_DAYS: ${PULSEID_RETAIN_DAYS:-}
      PULSEID_RETAIN_GB: ${PULSEID_RETAIN_GB:-}
      PULSEID_WEBHOOK_URL: ${PULSEID_WEBHOOK_URL:-}

  edge-1:
    ports: !override ["${PULSEID_HUB_IP:-127.0.0.1}:${PULSEID_EDGE_PORT:-7403}:7403"]

  gateway:
    ports: !override ["${PULSEID_HUB_IP:-127.0.0.1}:${PULSEID_PORT:-8000}:8000"]

  receiver: !reset null
