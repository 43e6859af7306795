# Two replicas behind HAProxy, on 127.0.0.1:8000: docker compose -f docker/compose.yaml up
name: tombola

x-container: &container
  image: tombola:cpu
  pull_policy: never
  environment:
    HF_TOKEN:
    TOMBOLA_API_KEY:
  volumes:
    - models:/models
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *container
  command:
    - &model ${MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}
    - &revision --revision=${REVISION:-main}
    # Left to itself, each replica would size its cache from all of the host's free memory.
    - --kv-cache-tokens=${KV_CACHE_TOKENS:-32768}
    - --drain-delay=5
    - --drain-timeout=60
    - --log-format=json
  # A replica starts a thread for each CPU that it may use, so together they should have no more than the host.
  cpus: ${CPUS:-2}
  stop_grace_period: 75s
  restart: unless-stopped
  depends_on:
    pull:
      condition: service_completed_successfully

services:
  # Builds the image and fetches the model, once for both replicas.
  pull:
    <<: *container
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile.cpu
    entrypoint: [tini, --, tombola, pull]
    command: [*model, *revision]
    healthcheck:
      disable: true

  replica-1: *replica
  replica-2: *replica

  haproxy:
    image: haproxy:2.6
    environment:
      TOMBOLA_LISTEN: 0.0.0.0:8000
      TOMBOLA_DNS: 127.0.0.11:53 # Docker's own
      TOMBOLA_REPLICA_1: replica-1:8000
      TOMBOLA_REPLICA_2: replica-2:8000
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports:
      - ${LISTEN:-127.0.0.1:8000}:8000
    # On this signal HAProxy lets open requests finish.
    stop_signal: SIGUSR1
    stop_grace_period: 75s
    restart: unless-stopped
    depends_on: [replica-1, replica-2]

volumes:
  models:
