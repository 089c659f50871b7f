# From the repository's root: docker build -f deploy/Dockerfile -t tierlog .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
# Go stamps --version from the .git that was copied.
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w" -o /tierlog ./cmd/tierlog

FROM gcr.io/distroless/static-debian13:nonroot
COPY --from=build /tierlog /usr/local/bin/tierlog
# Numeric, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
EXPOSE 9092 9464 9465
ENTRYPOINT ["/usr/local/bin/tierlog"]
