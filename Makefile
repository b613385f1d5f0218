export CGO_ENABLED := 0

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
BUILD := go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
PLATFORMS := linux/amd64 linux/arm64 linux/arm darwin/amd64 darwin/arm64

FAULTS ?= 20
SEED ?= 1
SOAK ?= 30m
BENCH ?= Submit|Throughput|Logs|StartUp|Idle|WarmRun|LeaderLoss|NodeLoss|Run|Bulk|Scan
FUZZTIME ?= 10s
TESTFLAGS ?= -parallel 6 -timeout 20m

RELEASE_KEY ?= $(HOME)/.config/cloopd/release.key

.PHONY: dist build demo test test-kubernetes chaos soak race bench fuzz lint cross clean

build:
	$(BUILD) -o bin/cloopd ./cmd/cloopd

demo: build
	bin/cloopd dev -- sh -c 'echo "hello from node $$CLOOP_NODE"; git log -1 --oneline 2>/dev/null || true'

# The black-box tests build the binary, which the test cache does not see. Most of their time is spent waiting.
test:
	go test -count=1 -p 2 $(TESTFLAGS) $$(go list ./... | grep -v -e /test/chaos -e /test/kubernetes)

# The same with the race detector, in the daemons too. It needs a C compiler. A container's init is the binary, which must be static.
# A binary with cgo cannot change the capabilities of all its threads, so one test is left out.
RACE := -race -tags netgo,osusergo -ldflags "-linkmode=external -extldflags=-static"
race:
	CGO_ENABLED=1 go build $(RACE) -o bin/race/cloopd ./cmd/cloopd
	GORACE=atexit_sleep_ms=0 CLOOPD_TEST_BINARY=$(CURDIR)/bin/race/cloopd $(MAKE) test CGO_ENABLED=1 TESTFLAGS='$(RACE) -skip OnlyTheShimOfADirectRun -parallel 5 -timeout 60m'

# One real cluster serves the conformance suite and the black-box tests. It needs root, and has no way out.
test-kubernetes: build
	go mod download
	test/testbed/cluster.sh bin/cloopd go test -count=1 -p 1 -parallel 6 -timeout 10m ./drivers/conformance ./test/kubernetes

chaos:
	go test -count=1 -v -timeout 0 ./test/chaos -run Chaos -faults $(FAULTS) -seed $(SEED)

soak:
	go test -count=1 -v -timeout 0 ./test/chaos -run Soak -soak $(SOAK) -seed $(SEED)

# BENCH has the starts of benchmarks' names. Those in test/bench take their own samples.
measure = CLOOPD_TEST_BINARY=$(CURDIR)/bin/cloopd go test -timeout 0 $(1) -run '^$$' -bench '^Benchmark($(BENCH))' -benchtime $(2)
bench: build
	$(call measure,./test/bench,1x)
	$(call measure,./test/containers,21x)
	$(call measure,./transport,2s)
	$(call measure,./node/gitproxy/pack,5x)

fuzz:
	@set -e; for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep ^Fuzz); do \
			go test $$package -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME); \
		done; \
	done

lint:
	go mod tidy -diff
	go vet ./...
	golangci-lint run

cross:
	@set -e; for platform in $(PLATFORMS); do \
		echo $$platform; \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} $(BUILD) -o bin/$$platform/cloopd ./cmd/cloopd; \
	done

# The key is made on first use, outside the checkout. Nodes that are to take the builds get its public half as upgrade-key.
dist: build cross
	rm -rf dist && mkdir -p dist $(dir $(RELEASE_KEY))
	bin/cloopd release keygen $(RELEASE_KEY) >dist/upgrade-key
	bin/cloopd release sign --key $(RELEASE_KEY) --out dist $(PLATFORMS:%=bin/%/cloopd)
	cd dist && sha256sum *.tar.gz >SHA256SUMS

clean:
	rm -rf bin dist
