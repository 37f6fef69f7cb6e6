# `docker compose up` starts PostgreSQL and a worker, and trains the demo's models through SQL.
# See docs/reference/administration.md.
name: joinfit

x-joinfit: &joinfit
  build: .
  init: true
  environment:
    PGHOST: postgres
    PGDATABASE: joinfit
    PGUSER: joinfit
    PGPASSWORD: ${JOINFIT_PASSWORD:-joinfit}

x-worker: &worker
  <<: *joinfit
  command: [worker, --checkpoints, /checkpoints]
  restart: unless-stopped
  volumes:
    - checkpoints:/checkpoints
  depends_on:
    load: { condition: service_completed_successfully }

# By TCP, as the server that runs the init scripts answers on its socket.
x-healthcheck: &healthcheck
  test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
  interval: 2s
  timeout: 5s
  retries: 30

x-citus: &citus
  image: citusdata/citus:13.2.0
  profiles: [citus]
  environment:
    POSTGRES_HOST_AUTH_METHOD: trust
  healthcheck: *healthcheck

services:
  postgres:
    image: pgvector/pgvector:pg17
    restart: unless-stopped
    shm_size: 1gb
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-postgres}
      JOINFIT_PASSWORD: ${JOINFIT_PASSWORD:-joinfit}
    ports:
      - 127.0.0.1:${JOINFIT_PORT:-5432}:5432
    volumes:
      - data:/var/lib/postgresql/data
      - ./docker/init.sql:/docker-entrypoint-initdb.d/init.sql:ro
    healthcheck: *healthcheck

  migrate:
    <<: *joinfit
    command: [migrate]
    depends_on:
      postgres: { condition: service_healthy }

  load:
    <<: *joinfit
    command: [demo, --load]
    depends_on:
      migrate: { condition: service_completed_successfully }

  worker: *worker

  submit:
    <<: *joinfit
    command: [demo, --submit]
    depends_on:
      load: { condition: service_completed_successfully }

  worker-gpu:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args:
        TORCH_INDEX: https://pypi.org/simple
        PACKAGES: gcc libc6-dev
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  # A Citus cluster to try sharded tables on. See docs/reference/planning.md.
  citus-worker-1: *citus
  citus-worker-2: *citus

  citus:
    <<: *citus
    ports:
      - 127.0.0.1:5433:5432
    depends_on:
      citus-worker-1: { condition: service_healthy }
      citus-worker-2: { condition: service_healthy }

  citus-setup:
    <<: *citus
    healthcheck: { disable: true }
    command:
      - psql
      - --host=citus
      - --username=postgres
      - --command=SELECT citus_set_coordinator_host('citus')
      - --command=SELECT citus_add_node(host, 5432) FROM unnest('{citus-worker-1,citus-worker-2}'::text[]) host
      - --set=ON_ERROR_STOP=1
    depends_on:
      citus: { condition: service_healthy }

volumes:
  data:
  checkpoints:
