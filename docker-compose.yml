# RabbitMQ, a sample web server, a poller and subscribers. No port is published.
#
#   docker compose up --build --scale subscriber=3
#   cp FILE config/compose/source/radar/
#   docker compose exec subscriber ls -R /downloads
name: sr-poll

x-program: &program
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 2m # a stop may take `timeout` and 30 s more
  depends_on:
    rabbitmq: { condition: service_healthy }
    source: { condition: service_healthy }

x-password: &password ${BROKER_PASSWORD:-only-for-this-sample}

x-health: &health
  interval: 10s
  timeout: 10s
  start_period: 60s

services:
  rabbitmq:
    image: rabbitmq:4
    hostname: rabbitmq # its data is filed under this name
    user: rabbitmq
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: feed
      RABBITMQ_DEFAULT_PASS: *password
    volumes:
      - broker:/var/lib/rabbitmq
    healthcheck:
      <<: *health
      test: [CMD, rabbitmq-diagnostics, -q, check_port_connectivity]

  source:
    image: nginx:stable-alpine
    restart: unless-stopped
    volumes:
      - ./config/compose/nginx.site:/etc/nginx/conf.d/default.conf:ro
      - ./config/compose/source:/srv/source:ro
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, --spider, "http://127.0.0.1/"]

  poller:
    <<: *program
    command: [sr_poll, foreground, sample]
    environment:
      BROKER_PASSWORD: *password
    volumes:
      - ./config/compose:/config/sarra:ro
      - poller-state:/state
    healthcheck:
      <<: *health
      test: [CMD, sr_poll, status, sample]

  subscriber:
    <<: *program
    # The replicas share a queue (`queue_name` in the config) and a volume. Each needs its own state directory.
    entrypoint: [python, /config/sarra/claim_state.py, /state]
    command: [sr_subscribe, foreground, sample]
    environment:
      BROKER_PASSWORD: *password
      XDG_STATE_HOME: /home/sr/state
    volumes:
      - ./config/compose:/config/sarra:ro
      - subscriber-state:/state
      - downloads:/downloads
    healthcheck:
      <<: *health
      test: [CMD, sr_subscribe, status, sample]

volumes:
  broker:
  poller-state:
  subscriber-state:
  downloads:
