# Copy .env.example to .env, then: docker compose up --build --wait. docs/admins/install.md has the rest.
name: twinseal

x-confined: &confined
  user: "10001:10001"
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  logging: {driver: local}

x-twinseal: &twinseal
  <<: *confined
  image: ${TWINSEAL_IMAGE:-twinseal:local}
  pull_policy: never

x-build: &build
  context: .
  args:
    DEBIAN_IMAGE: ${DEBIAN_IMAGE:-python:3.14-slim-bookworm}
    # A site with a base image of its own may reach no registry, so Node's image is not pulled.
    NODE_IMAGE: ${NODE_IMAGE:-${DEBIAN_IMAGE:-node:26-bookworm-slim}}
    ADDON: ${TWINSEAL_ADDON:-build}
    PIP_INDEX_URL:
    NPM_CONFIG_REGISTRY:

x-service: &service
  <<: *twinseal
  restart: unless-stopped
  stop_grace_period: 30s
  sysctls: {net.ipv4.ip_unprivileged_port_start: 0}
  depends_on: &after-setup
    setup: {condition: service_completed_successfully}
    setup-cluster: {condition: service_completed_successfully, required: false}

x-healthcheck: &healthcheck {interval: 10s, timeout: 8s, retries: 3, start_period: 60s}

# Only these containers see every secret. They give each service a copy of the files that it reads.
x-site: &site
  <<: *twinseal
  volumes:
    - site:/srv/twinseal
    - keyserver-data:/srv/twinseal/data
    - links:/srv/twinseal/links
    - mail:/srv/twinseal/mail
    - exim-log:/srv/twinseal/log
    - exim-spool:/srv/twinseal/spool
    - alertmanager-files:/srv/copies/alertmanager
    - dovecot-files:/srv/copies/dovecot
    - exim-files:/srv/copies/exim
    - gateway-files:/srv/copies/gateway
    - grafana-files:/srv/copies/grafana
    - keyserver-files:/srv/copies/keyserver
    - postgres-files:/srv/copies/postgres
    - prometheus-files:/srv/copies/prometheus

x-testbed: &testbed
  <<: *twinseal
  image: ${TWINSEAL_IMAGE:-twinseal:local}-testbed
  profiles: [testbed]
  working_dir: /testbed
  volumes: [testbed:/testbed]
  tmpfs: ["/tmp:exec"]

services:
  setup:
    <<: *site
    build: {<<: *build, target: mail}
    command: [container, setup]
    network_mode: none
    environment:
      TWINSEAL_DOMAIN: ${TWINSEAL_DOMAIN:-}
      TWINSEAL_HOSTNAME: ${TWINSEAL_HOSTNAME:-}
      TWINSEAL_WITHOUT_KEY: ${TWINSEAL_WITHOUT_KEY:-}
      TWINSEAL_MAIL_SERVICE: ${TWINSEAL_MAIL_SERVICE:-}

  # docker compose run --rm admin users add alice
  admin:
    <<: *site
    profiles: [admin]
    entrypoint: [twinseal, container, admin]
    networks: [default, database]
    logging: {driver: none} # it prints passwords

  exim:
    <<: *service
    entrypoint: [sh, /usr/local/lib/twinseal/exim.sh]
    ports: ["${TWINSEAL_SMTP:-25}:25", "${TWINSEAL_SUBMISSION:-587}:587"]
    volumes:
      - exim-files:/srv/twinseal:ro
      - exim-log:/srv/twinseal/log
      - exim-spool:/srv/twinseal/spool
      - mail:/srv/twinseal/mail
    healthcheck:
      <<: *healthcheck
      test: [CMD, curl, -sS, --noproxy, "*", -X, NOOP, "smtp://127.0.0.1/health"]

  gateway: &gateway
    <<: *service
    command: [gateway]
    hostname: gateway # its name in tracking
    networks:
      default: {aliases: [gateways]}
    volumes: [gateway-files:/srv/twinseal:ro, gateway-cache:/srv/twinseal/cache]
    healthcheck:
      <<: *healthcheck
      test: [CMD, curl, -sS, --noproxy, "*", --fail-with-body, "http://127.0.0.1:9924/readyz"]

  keyserver: &keyserver
    <<: *service
    command: [keyserver]
    ports: ["${TWINSEAL_HTTPS:-8443}:8443", "${TWINSEAL_CONSOLE:-127.0.0.1:8444}:8444"]
    networks:
      default:
        aliases: ["${TWINSEAL_HOSTNAME:-mail.${TWINSEAL_DOMAIN:-invalid}}"]
      database:
    volumes: [keyserver-files:/srv/twinseal:ro, keyserver-data:/srv/twinseal/data, links:/srv/twinseal/links]
    depends_on:
      <<: *after-setup
      postgres: {condition: service_healthy, required: false}
    healthcheck:
      <<: *healthcheck
      test: [CMD, curl, -sS, --noproxy, "*", --fail-with-body, "http://127.0.0.1:9925/readyz"]

  dovecot:
    <<: *service
    entrypoint: [dovecot, -F, -c, /srv/twinseal/dovecot.conf]
    ports: ["${TWINSEAL_IMAPS:-993}:993"]
    ulimits: {nofile: 16384} # its stats process holds a descriptor for each session
    volumes: [dovecot-files:/srv/twinseal:ro, mail:/srv/twinseal/mail]
    healthcheck:
      <<: *healthcheck
      interval: 30s # Dovecot logs each connection
      test: [CMD, curl, -sSk, --noproxy, "*", -X, NOOP, "imaps://127.0.0.1"]

  prometheus:
    <<: *service
    image: &monitoring-image ${TWINSEAL_IMAGE:-twinseal:local}-monitoring
    build: {<<: *build, target: monitoring}
    entrypoint:
      - prometheus
      - --config.file=/srv/twinseal/prometheus.yml
      - --storage.tsdb.path=/srv/prometheus
    volumes: [prometheus-files:/srv/twinseal:ro, prometheus-data:/srv/prometheus]
    healthcheck:
      <<: *healthcheck
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    <<: *service
    image: *monitoring-image
    entrypoint:
      - prometheus-alertmanager
      - --config.file=/srv/twinseal/alertmanager.yml
      - --storage.path=/srv/alertmanager
      - --cluster.listen-address= # one instance, so no gossip listener
    volumes: [alertmanager-files:/srv/twinseal:ro, alertmanager-data:/srv/alertmanager]
    healthcheck:
      <<: *healthcheck
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:9093/-/ready"]

  grafana:
    <<: *confined
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.1}
    restart: unless-stopped
    depends_on: *after-setup
    ports: ["${TWINSEAL_GRAFANA:-127.0.0.1:3000}:3000"]
    environment:
      PROMETHEUS_URL: http://prometheus:9090
      GF_SERVER_PROTOCOL: https
      GF_SERVER_CERT_FILE: /srv/twinseal/grafana.crt
      GF_SERVER_CERT_KEY: /srv/twinseal/grafana.key
      GF_SECURITY_ADMIN_PASSWORD__FILE: /srv/twinseal/grafana.secret
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - grafana-files:/srv/twinseal:ro
      - grafana-data:/var/lib/grafana
      - ./deploy/twinseal_deploy/monitoring/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/twinseal_deploy/monitoring/grafana/dashboards:/etc/grafana/dashboards:ro
    healthcheck:
      <<: *healthcheck
      test: [CMD, curl, -fsSk, --noproxy, "*", "https://127.0.0.1:3000/api/health"]

  # The profile "cluster": PostgreSQL, and a second gateway and key server.
  setup-cluster:
    <<: *site
    profiles: [cluster]
    command: [container, cluster]
    network_mode: none
    depends_on:
      setup: {condition: service_completed_successfully}

  postgres:
    <<: *confined
    profiles: [cluster]
    image: ${POSTGRES_IMAGE:-postgres:17-bookworm}
    user: postgres
    restart: unless-stopped
    depends_on: *after-setup
    networks: [database]
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    environment:
      POSTGRES_USER: twinseal
      POSTGRES_PASSWORD_FILE: /srv/twinseal/postgres.secret
    volumes: [postgres-files:/srv/twinseal:ro, postgres-data:/var/lib/postgresql/data]
    healthcheck:
      <<: *healthcheck
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, twinseal]

  gateway-2:
    <<: *gateway
    hostname: gateway-2
    profiles: [cluster]
    volumes: [gateway-files:/srv/twinseal:ro, gateway-2-cache:/srv/twinseal/cache]

  # It cannot see the SQLite file, so only the first key server ever moves that data.
  keyserver-2:
    <<: *keyserver
    profiles: [cluster]
    ports: []
    volumes: [keyserver-files:/srv/twinseal:ro, links:/srv/twinseal/links]
    depends_on:
      keyserver: {condition: service_healthy}

  # The profile "testbed": deploy/docker/run-testbed.sh
  testbed-server:
    <<: *testbed
    build: {<<: *build, target: testbed}
    command:
      [testbed, /testbed, --role, server, --address, 198.18.0.2, --sender, 198.18.0.3, --reader, 198.18.0.4]
    networks:
      testbed: {ipv4_address: 198.18.0.2}
    healthcheck:
      <<: *healthcheck
      test: [CMD, curl, -fsS, --noproxy, "*", "http://198.18.0.2:9932/status"]

  testbed-reader:
    <<: *testbed
    command: [testbed, /testbed, --role, reader]
    networks:
      testbed: {ipv4_address: 198.18.0.4}
    depends_on:
      testbed-server: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck
      test: [CMD, curl, -fsS, --noproxy, "*", "http://198.18.0.4:9931/metrics"]

  testbed-sender:
    <<: *testbed
    entrypoint: [twinseal, loadtest, --target, /testbed/clients/target.toml]
    networks:
      testbed: {ipv4_address: 198.18.0.3}
    depends_on:
      testbed-reader: {condition: service_healthy}

networks:
  database: {internal: true}
  testbed:
    internal: true
    ipam: {config: [{subnet: 198.18.0.0/24}]} # set aside for benchmarks (RFC 2544)

volumes:
  site:
  mail:
  keyserver-data:
  links:
  postgres-data:
  exim-spool:
  exim-log:
  gateway-cache:
  gateway-2-cache:
  prometheus-data:
  alertmanager-data:
  grafana-data:
  testbed:
  alertmanager-files:
  dovecot-files:
  exim-files:
  gateway-files:
  grafana-files:
  keyserver-files:
  postgres-files:
  prometheus-files:
