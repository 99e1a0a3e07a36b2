# A stack for one machine: docker compose up -d
#
# Grafana http://127.0.0.1:3000, Jaeger http://127.0.0.1:16686, Prometheus http://127.0.0.1:9090.
# Nothing here asks for a login, so ports are published on loopback only.
name: guardtrace

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config, /etc/guardtrace/otel-collector.yaml]
    environment:
      GUARDTRACE_HOST: 0.0.0.0 # inside the container
      GUARDTRACE_JAEGER_ENDPOINT: jaeger:14317
      GUARDTRACE_QUEUE_DIR: /queue
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
      - 127.0.0.1:13133:13133
    volumes:
      - ./otel-collector.yaml:/etc/guardtrace/otel-collector.yaml:ro
      - queue:/queue
    depends_on:
      queue-owner:
        condition: service_completed_successfully
    mem_limit: 640m
    restart: unless-stopped

  # A new volume belongs to root, and the Collector's image runs as user 10001.
  queue-owner:
    image: busybox:1.37.0
    command: [chown, "10001:10001", /queue]
    network_mode: none
    volumes:
      - queue:/queue

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    command: [--config, /etc/guardtrace/jaeger.yaml]
    environment:
      JAEGER_HOST: 0.0.0.0 # inside the container
      OTEL_TRACES_SAMPLER: always_off # Jaeger's traces of itself
    ports:
      - 127.0.0.1:16686:16686
    volumes:
      - ./deploy/jaeger.yaml:/etc/guardtrace/jaeger.yaml:ro
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.42.0
    command:
      - --config.file=/etc/guardtrace/deploy/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus.yaml:/etc/guardtrace/deploy/prometheus.yaml:ro
      - ./deploy/targets.compose.yaml:/etc/guardtrace/deploy/targets.yaml:ro
      - ./dashboards/alerts.yaml:/etc/guardtrace/dashboards/alerts.yaml:ro
      - metrics:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/guardtrace/dashboards/overview.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./dashboards/provisioning:/etc/grafana/provisioning:ro
      - ./dashboards/grafana:/etc/guardtrace/dashboards:ro
    restart: unless-stopped

volumes:
  queue:
  metrics:
