# A local playground, with sample data and well-known passwords. Every port is on loopback.
#   docker compose up --build --detach
#   docker compose exec worker pg-drain enqueue teams 1 --yes
#   Grafana is at http://127.0.0.1:3000
name: pg-drain

x-pg-drain: &pg-drain
  build: .
  read_only: true
  cap_drop: [ALL]
  environment:
    DATABASE_URL: postgres://postgres:postgres@postgres/app
    PGDRAIN_HTTP_TOKEN: ${PGDRAIN_HTTP_TOKEN:-}
  volumes:
    - ./docker/pg-drain.config.json:/etc/pg-drain/pg-drain.config.json:ro

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_PASSWORD: postgres
      POSTGRES_DB: app
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes:
      - postgres:/var/lib/postgresql
      - ./docker/sample.sql:/docker-entrypoint-initdb.d/sample.sql:ro
    healthcheck:
      # Over TCP, because the server that loads the sample listens on its socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres, --dbname=app]
      interval: 2s
      start_period: 2m

  migrate:
    <<: *pg-drain
    command: [migrate]
    healthcheck: { disable: true }
    depends_on:
      postgres: { condition: service_healthy }

  worker:
    <<: *pg-drain
    deploy: { replicas: 2 }
    restart: unless-stopped
    # A worker gives its slices up to 70 s to hand over.
    stop_grace_period: 75s
    # Each replica gets a free port: docker compose port worker 9464
    ports: ["127.0.0.1::9464"]
    depends_on:
      migrate: { condition: service_completed_successfully }

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      # The alerts link to the runbook in this folder, at this address.
      - --web.user-assets=/etc/prometheus/ops
      - --web.external-url=http://127.0.0.1:${PROMETHEUS_PORT:-9090}
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./docker/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./ops/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ./ops:/etc/prometheus/ops:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/pg-drain.json
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./docker/grafana/datasources.yml:/etc/grafana/provisioning/datasources/pg-drain.yml:ro
      - ./docker/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/pg-drain.yml:ro
      - ./ops/dashboard.json:/etc/grafana/dashboards/pg-drain.json:ro
    depends_on: [prometheus]

volumes:
  postgres:
