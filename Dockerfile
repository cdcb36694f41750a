FROM python:3.12-slim

COPY pyproject.toml README.md /src/
COPY sr_poll /src/sr_poll
COPY plugins /src/plugins
RUN pip install --no-cache-dir '/src[s3,mqtt]' && rm -r /src

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 1000 sr && install -d -o sr -g sr /state /downloads
USER sr
WORKDIR /home/sr
ENV XDG_CONFIG_HOME=/config XDG_STATE_HOME=/state
CMD ["sr_poll", "--help"]
