# Build from the repository's root: docker build -f deploy/Dockerfile -t stream-bandit .
FROM python:3.15-slim AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY stream_bandit stream_bandit
RUN python -m venv /app && /app/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM python:3.15-slim
COPY --from=build /app /app
ENV PATH=/app/bin:$PATH
# The package's directory is read-only, so the compiled kernel is cached here, for all of a container's processes.
ENV NUMBA_CACHE_DIR=/tmp/numba
# A number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
EXPOSE 8000 9100
ENTRYPOINT ["stream-bandit"]
CMD ["--help"]
