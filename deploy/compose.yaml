# One server, and a Prometheus that scrapes it and evaluates the alerts. Both are published on
# loopback only, since there is no TLS or token here.
name: tdreduce

services:
  tdreduce:
    build: ..
    image: tdreduce
    pull_policy: build
    ports:
      - 127.0.0.1:50051:50051
    # The server sizes its budget from this.
    mem_limit: 4g
    # More than --shutdown_delay and --shutdown_timeout together.
    stop_grace_period: 25s
    healthcheck:
      test: [CMD, tdreduce, info, --timeout=3]
      interval: 10s
      timeout: 5s
      start_period: 30s
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./helm/tdreduce/files/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  prometheus:
