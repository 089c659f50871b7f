# Everything but the race detector builds as the release does, without cgo.
# A third way of building would compile the AWS SDK a third time.
export CGO_ENABLED := 0
RACE_TEST := CGO_ENABLED=1 go test -race

# Many tests mostly wait for a server, so more run at once than a small machine
# has cores. lint does the vetting.
TEST_FLAGS := -count=1 -vet=off -p 3 -parallel 6 -timeout 18m
# The packages that share the most between goroutines. soak runs the race detector on all.
RACED := ./cache ./internal/memory ./internal/replay ./internal/gateway/groups ./internal/gateway/topics ./tier/internal/fetch ./tier/internal/tieredlog
LIST_UNIT := go list ./... | grep -v '/integration$$'
FUZZ_TIME := 1m

.PHONY: build bench bench-quick test test-unit test-integration test-short soak fuzz lint tools testdata demo docs dist dist-check

## build: write the program to ./tierlog
build:
	go build -o tierlog ./cmd/tierlog

## test: install the tools, lint, and run test-unit and test-integration side by side
test: lint
	@$(MAKE) --no-print-directory --keep-going -j2 test-integration test-unit

## test-unit: the tests that call the code in their own process, with the race detector for RACED
test-unit: tools
	go test $(TEST_FLAGS) $$($(LIST_UNIT) | grep -vxF "$$(go list $(RACED))")
	$(RACE_TEST) $(TEST_FLAGS) $(RACED)

## test-integration: the tests that run the built program, which the race detector cannot see into
test-integration: tools
	go test $(TEST_FLAGS) ./integration

## test-short: the tests that need nothing from make tools
test-short:
	go test -short $(TEST_FLAGS) ./...

## soak: every test at its full size, in random order, with the race detector where it can see; then fuzz
soak: tools
	TESTENV_SOAK=1 go test $(TEST_FLAGS) -shuffle on -timeout 60m ./integration
	TESTENV_SOAK=1 $(RACE_TEST) $(TEST_FLAGS) -shuffle on -timeout 180m $$($(LIST_UNIT))
	@$(MAKE) --no-print-directory fuzz

## fuzz: run each fuzz test for FUZZ_TIME
fuzz:
	@git grep -o '^func Fuzz[A-Za-z0-9_]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		go test -vet=off -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZ_TIME) "./$$(dirname "$$file")" || exit; \
	done

## lint: go vet and golangci-lint, on code and tests
lint: tools
	go vet -tags cds,demo,testdata ./...
	.tools/bin/golangci-lint run ./...

## tools: install MinIO, Kafka, golangci-lint and the checkers of deploy/ into .tools/
tools:
	@scripts/install-tools.sh

## testdata: have a real broker write integration/testdata/broker again
testdata: tools
	go test -count=1 -tags testdata -run '^TestWriteSampleBroker$$' ./integration

## demo: on loopback, tier a topic, watch the broker's disk shrink, and read every record through the proxy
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

## bench-quick: the rows for offload, scan, verify, gateway and seeks, at half the size; ROWS picks some
bench-quick:
	BENCH_QUICK=1 $(MAKE) --no-print-directory bench
