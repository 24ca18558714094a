# docker build -t shrunk .
# docker run -p 127.0.0.1:8080:8080 -e GPUX_TOKEN shrunk
FROM python:3.11-slim

COPY gpux_tui-0.2.0-py3-none-any.whl /tmp/
RUN ["pip", "install", "--no-cache-dir", "/tmp/gpux_tui-0.2.0-py3-none-any.whl", "onnxruntime==1.32.0"]

RUN useradd --create-home gpux
COPY --chown=gpux . /model
USER gpux
WORKDIR /model

EXPOSE 8080
HEALTHCHECK --start-period=120s CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/health', timeout=4)"]
# --cases replays the test cases, and stops if this machine gives different answers.
CMD ["gpux", "serve", "/model", "--host", "0.0.0.0", "--port", "8080", "--no-watch", "--cases"]
