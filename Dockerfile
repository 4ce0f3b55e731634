# The HTTP server. See docs/server.md#containers.
FROM python:3.14-slim

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/requirements-dev.txt '/source[postgres]' \
    && useradd --uid 10001 --create-home salience

USER 10001
WORKDIR /home/salience
# The model is downloaded into the home directory at the first start.
VOLUME /home/salience
ENV SALIENCE_STORE=/home/salience/memory.db
EXPOSE 7411
HEALTHCHECK --interval=10s --start-period=5m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 7411, timeout=5); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["salience"]
CMD ["serve", "--host", "0.0.0.0", "--json-logs"]
