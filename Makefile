# Two packages at a time: the integration tests run JVMs beside them.
TEST_FLAGS := -count=1 -p 2 -timeout 18m

.PHONY: build test test-short lint tools testdata

## build: write the program to ./tierlog
build:
	CGO_ENABLED=0 go build -o tierlog ./cmd/tierlog

## test: install the tools, lint, and run every test with the race detector
test: lint
	go test -race $(TEST_FLAGS) ./...

## test-short: the tests that need nothing but Go
test-short:
	go test -short $(TEST_FLAGS) ./...

## lint: go vet and golangci-lint, on code and tests
lint: tools
	go vet ./...
	.tools/bin/golangci-lint run ./...

## tools: install MinIO, Kafka and golangci-lint into .tools/
tools:
	@scripts/install-tools.sh

## testdata: have a real broker write integration/testdata/broker again
testdata: tools
	go test -count=1 -tags testdata -run '^TestWriteSampleBroker$$' ./integration
