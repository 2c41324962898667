# From the root of the checkout: docker build -f service/deploy/Dockerfile -t hybrid-source .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p hybrid-source-cli -p hybrid-source-sql -p hybrid-source-service

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/hybrid /source/target/release/hybrid-sql /source/target/release/hybrid-service /usr/local/bin/
USER 65532
ENTRYPOINT ["hybrid-service"]
