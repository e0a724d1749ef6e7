FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package loadline

FROM debian:bookworm-slim
COPY --from=build /src/target/release/loadline /usr/local/bin/loadline
ENTRYPOINT ["loadline"]
