# The whole system on one host. docs/deploying.md says how to start it.
name: stream-bandit

x-settings: &settings
  STREAM_BANDIT_KAFKA_BOOTSTRAP: kafka:19092
  STREAM_BANDIT_REDIS_URL: redis://redis:6379

x-stream-bandit: &stream-bandit
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment: *settings
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *stream-bandit
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    init: {condition: service_completed_successfully}

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 15s
      start_period: 60s

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep PONG"]
      interval: 5s

  init:
    <<: *stream-bandit
    command: [init]
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}

  # It publishes no port, so `--scale consume=N` works.
  consume:
    <<: *service
    command: [consume, --metrics-host=0.0.0.0, --metrics-port=9100]
    # Each has a volume of its own to spill to.
    volumes: [/var/tmp]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9100/healthz')"]

  serve:
    <<: *service
    command: [serve, --host=0.0.0.0, --port=8000]
    ports: ["127.0.0.1:8000:8000"]
    environment:
      <<: *settings
      STREAM_BANDIT_DECIDE_KEYS: ${DECIDE_KEYS:?set it to a random key of 16 characters or more}
      STREAM_BANDIT_MANAGE_KEYS: ${MANAGE_KEYS:?set it to another random key of 16 characters or more}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

volumes:
  kafka:
  redis:
  prometheus:
