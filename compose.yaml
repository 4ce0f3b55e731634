# The HTTP server, on PostgreSQL. See docs/server.md#containers.
name: salience

services:
  server:
    build: .
    environment:
      SALIENCE_STORE: postgresql://salience_server@database/salience
      PGPASSWORD: ${SALIENCE_DB_PASSWORD:?Set it in .env}
    # This is plain HTTP. Put a TLS proxy in front of it for other machines.
    ports: ["127.0.0.1:7411:7411"]
    volumes: ["home:/home/salience"]
    depends_on:
      database: { condition: service_healthy }
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 15s # requests in progress get 10 s
    restart: unless-stopped

  database:
    image: pgvector/pgvector:pg18
    environment:
      POSTGRES_PASSWORD: ${SALIENCE_DB_PASSWORD:?Set it in .env}
    configs:
      - { source: create-database, target: /docker-entrypoint-initdb.d/salience.sql }
    volumes: ["data:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, because the server that runs the initialization listens only on a Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

configs:
  create-database:
    content: |
      \getenv password POSTGRES_PASSWORD
      CREATE ROLE salience_server LOGIN PASSWORD :'password';
      CREATE DATABASE salience OWNER salience_server TEMPLATE template0 ENCODING UTF8;
      \connect salience
      CREATE EXTENSION vector;
      -- The superuser can then log in only from inside the container.
      ALTER ROLE CURRENT_USER PASSWORD NULL;

volumes:
  data:
  home:
