# A complete cluster on one host. Ports are published only on loopback. See docs/cluster.md for the setup.
name: sealrun

x-store-login: &store-login
  AWS_ACCESS_KEY_ID: sealrun
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in deploy/.env}

x-environment: &environment
  <<: *store-login
  AWS_ENDPOINT_URL_S3: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  TEMPORAL_ADDRESS: temporal:7233
  SEALRUN_STORE: s3://sealrun/store
  SEALRUN_KEY_FILE: /run/secrets/payload-key

x-sealrun: &sealrun
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      UID: ${WORKSPACE_UID:-1000}
      ENGINES:
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [work]
  depends_on:
    namespace: {condition: service_completed_successfully}
    s3: {condition: service_started}

x-worker: &worker
  <<: *sealrun
  environment:
    <<: *environment
    SEALRUN_CONFIG: /etc/sealrun/config.yaml
  env_file: [{path: engines.env, required: false}]
  secrets: [payload-key]
  configs: [{source: worker, target: /etc/sealrun/config.yaml}]
  stop_grace_period: 11m # `drain` plus one minute.
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:8378/readyz"]

services:
  owner:
    <<: *worker
    command: [worker, --workspace, "${WORKSPACE:?set it to an absolute path in deploy/.env}"]
    volumes:
      - owner:/var/lib/sealrun
      # Mounted at the same path as on the host, so that `sealrun run` works from the host.
      - {type: bind, source: "${WORKSPACE}", target: "${WORKSPACE}"}

  worker:
    <<: *worker
    command: [worker]
    scale: ${WORKERS:-2}

  review:
    <<: *sealrun
    command: [serve, --host, 0.0.0.0, --temporal-ui, "http://127.0.0.1:8233"]
    environment:
      <<: *environment
      SEALRUN_TOKEN_FILE: /run/secrets/review-token
    secrets: [payload-key, review-token]
    ports: ["127.0.0.1:8377:8377"]
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:8377/healthz"]

  s3:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [weed]
    # Only the S3 gateway has authentication, so the other services bind to the container's loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.peers=none
      - -master.volumeSizeLimitMB=1024
      - -volume.max=1000
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment: *store-login
    restart: unless-stopped
    networks: [work]
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["store:/data"]

  postgres:
    image: postgres:16
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    restart: unless-stopped
    networks: [back]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, temporal]
      interval: 3s
      retries: 40

  schema:
    image: temporalio/admin-tools:1.31.0
    entrypoint: [sh, -euc]
    command:
      - |
        prepare() {
          tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal --db $$1"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d /etc/temporal/schema/postgresql/v12/$$2/versioned
        }
        prepare temporal temporal
        prepare temporal_visibility visibility
    environment:
      SQL_PASSWORD: ${POSTGRES_PASSWORD}
    networks: [back]
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.0
    environment:
      DB: postgres12
      DB_PORT: 5432
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: ${POSTGRES_PASSWORD}
      BIND_ON_IP: 0.0.0.0
      TEMPORAL_BROADCAST_ADDRESS: 127.0.0.1
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/dynamic.yaml
    configs: [{source: temporal, target: /etc/temporal/dynamic.yaml}]
    restart: unless-stopped
    networks: [back, work]
    ports: ["127.0.0.1:7233:7233"]
    depends_on:
      schema: {condition: service_completed_successfully}

  namespace:
    image: temporalio/admin-tools:1.31.0
    entrypoint: [sh, -euc]
    command:
      - |
        until temporal operator namespace describe -n default; do
          temporal operator namespace create -n default --retention 720h || true
          sleep 1
        done
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    networks: [back]
    depends_on: [temporal]

  # The UI has no authentication, so it is not on the `work` network, which attempts can reach.
  ui:
    image: temporalio/ui:2.49.1
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    restart: unless-stopped
    networks: [back]
    ports: ["127.0.0.1:8233:8080"]
    depends_on: [temporal]

networks: {back: {}, work: {}}
volumes: {owner: {}, postgres: {}, store: {}}

secrets:
  payload-key: {file: secrets/payload-key}
  review-token: {file: secrets/review-token}

configs:
  worker:
    content: |
      slots: 4
      drain: 10m
      denied_ports: [18333] # SeaweedFS's gRPC port.
  temporal:
    content: |
      system.enableActivityEagerExecution: [{value: true}]
