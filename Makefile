# Two packages at a time: the integration tests run JVMs beside them.
TEST_FLAGS := -count=1 -p 2 -timeout 18m

.PHONY: build bench test test-short soak lint tools testdata demo docs dist dist-check

## build: write the program to ./tierlog
build:
	CGO_ENABLED=0 go build -o tierlog ./cmd/tierlog

## test: install the tools, lint, and run every test with the race detector
test: lint
	go test -race $(TEST_FLAGS) ./...

## soak: the same tests, with the long ones at their full size
soak: tools
	TESTENV_SOAK=1 go test -race $(TEST_FLAGS) -timeout 60m ./...

## test-short: the tests that need nothing but Go
test-short:
	go test -short $(TEST_FLAGS) ./...

## lint: go vet and golangci-lint, on code and tests
lint: tools
	go vet -tags demo ./...
	.tools/bin/golangci-lint run ./...

## tools: install MinIO, Kafka, golangci-lint and the checkers of deploy/ into .tools/
tools:
	@scripts/install-tools.sh

## testdata: have a real broker write integration/testdata/broker again
testdata: tools
	go test -count=1 -tags testdata -run '^TestWriteSampleBroker$$' ./integration

## demo: run Kafka, MinIO and the sidecar on loopback, and read back what retention deleted
demo: tools build
	@go test -C scripts/demo -count=1 -timeout 120s -tags demo

## docs: write docs/settings.md from the commands
docs:
	UPDATE_DOCS=1 go test -count=1 -timeout 120s -run '^TestSettingsReferenceIsCurrent$$' ./cmd/tierlog

## dist: write the release archives and their checksums to dist/
dist:
	@scripts/dist.sh

## dist-check: outside the checkout, try dist/, a build from a clone, go install and the library
dist-check:
	@scripts/dist-check.sh

## bench: measure the tables of docs/performance.md; ROWS=store/1GiB/scan picks some, UPDATE_DOCS=1 writes them there
bench: tools
	go test -C benchmarks -timeout 0 -run '^$$' -benchtime 1x -bench 'Table/$(ROWS)'
