FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package loadline

FROM debian:bookworm-slim
# The roots that an ACME directory is verified by.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/loadline /usr/local/bin/loadline
ENTRYPOINT ["loadline"]
