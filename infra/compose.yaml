# graphwright with a Prefect server, PostgreSQL and an S3 store. See docs/operations.md.
name: graphwright

# Prefect's server runs from the same image, so that it is the same version as its client.
x-image: &image
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: graphwright
  AWS_SECRET_ACCESS_KEY: ${GRAPHWRIGHT_PASSWORD:?choose a password of letters and digits}

x-s3-client: &s3-client
  <<: *credentials
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${GRAPHWRIGHT_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prefect]
      interval: 5s
      start_period: 60s

  prefect:
    <<: *image
    restart: unless-stopped
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${GRAPHWRIGHT_PASSWORD}@postgres/prefect
      # In memory, a restart would forget when a dead run's claim on its deployment expires.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_UI_API_URL: /api
      PREFECT_UI_STATIC_DIRECTORY: /tmp/ui
    volumes: [prefect:/home/graphwright]
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 5s
      start_period: 180s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -s3, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0, -master.volumeSizeLimitMB=1024, -volume.max=0, -master.telemetry=false]
    environment: *credentials
    volumes: [s3:/data]
    ports: ["127.0.0.1:8333:8333"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 60s

  bucket:
    <<: *image
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "models" not in [each["Name"] for each in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="models")
    environment: *s3-client
    depends_on:
      s3: {condition: service_healthy}

  graphwright:
    <<: *image
    restart: unless-stopped
    stop_grace_period: 60s
    environment:
      <<: *s3-client
      PREFECT_API_URL: http://prefect:4200/api
    volumes: [./pipeline.yaml:/etc/graphwright/pipeline.yaml:ro]
    depends_on:
      prefect: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

volumes:
  postgres:
  prefect:
  s3:
