GOLANGCI_VERSION := v2.15.0
GOLANGCI := bin/tools/golangci-lint

# Each folder of contrib is a module of its own, which ./... leaves out. go.work joins them.
CONTRIB := $(patsubst %/go.mod,./%,$(wildcard contrib/*/go.mod))
PACKAGES := ./... $(CONTRIB:%=%/...)

.DEFAULT_GOAL := help
.PHONY: help build demo test test-unit test-kernel test-matrix test-upgrade bench bench-peer bench-forwarding bench-trunk bench-metadata bench-monitor soak fuzz apidiff deb rpm image test-packages lint clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the programs into bin/; VERSION=1.2.3 stamps them
	@scripts/setup build
	VERSION='$(VERSION)' scripts/build bin

demo: build ## Show the agent at work on a private Open vSwitch
	@scripts/setup demo
	go run ./test/demo

# The tests say what they need, and LAB_UNIT skips each that needs anything; see testlab.Need.
test-unit: ## Run the tests that need only Go: no root, no switch, no server
	@scripts/setup build
	LAB_UNIT=true CGO_ENABLED=0 go test -short $(PACKAGES)

# Three packages at a time keep two cores busy, as the tests spend much time waiting for their servers.
# The longest start first. The cache cannot know when those servers change, hence -count=1.
# Without GORACE, each of the many agents would idle for a second as it exits.
test: ## Run the short tests with the race detector, and test-kernel; those with namespaces need root
	@scripts/setup test
	GORACE=atexit_sleep_ms=0 go test -race -short -count=1 -p 3 -timeout 25m ./test/e2e/neutron ./test/soak ./test/e2e/trunks ./test/e2e/extensions $(PACKAGES)
	@$(MAKE) --no-print-directory test-kernel

KERNEL_TESTS := EveryNetworkType|FirewallAcrossHosts|SpoofingWithAWarmCache|ConnectionsGoWithTheirPort
KERNEL_TESTS := $(KERNEL_TESTS)|SwitchAgreesWithEvaluator|NoInterfaceHears.*|PortSecurity|Fragments|DiscoveryInFragments

test-kernel: ## Run a short pass on the kernel datapath, under emulation
	@scripts/setup test
	go test -count=1 -p 2 -timeout 20m -exec '$(CURDIR)/scripts/on-kernel' -run '^Test($(KERNEL_TESTS))$$' ./test/e2e/hosts ./agent/internal/flows/firewall

test-matrix: ## Run the long tests, on every platform, as root; MATRIX='...' passes arguments
	@scripts/setup matrix
	go run ./test/matrix $(MATRIX)

bench: build ## Measure against the targets; BENCH='...' passes arguments
	@scripts/setup bench
	go run ./test/bench $(BENCH)

bench-peer: build ## Measure beside the Python agent, as root; BENCH='...' passes arguments
	@scripts/setup test
	go run ./test/bench/peer/l2 $(BENCH)

FORWARDING := -count=1 -timeout 1h -run '^$$' -bench Forwarding -benchtime 1x ./test/e2e/neutron

bench-forwarding: ## Measure packets through the firewall beside the Python agent, on both datapaths, as root
	@scripts/setup test
	go test $(FORWARDING)
	go test -exec '$(CURDIR)/scripts/on-kernel --neutron' $(FORWARDING)

bench-trunk: build ## Measure a trunk's wiring beside the Python agent, as root
	@scripts/setup test
	go run ./test/bench/peer/trunk $(BENCH)

bench-monitor: build ## Measure ovnmonitor beside Python's OVSDB client
	@scripts/setup test
	go run ./test/bench/peer/monitor $(BENCH)

bench-metadata: build ## Measure ovnagent beside the Python metadata agent, as root
	@scripts/setup test
	go run ./test/bench/peer/metadata $(BENCH)

soak: ## Run the agent under churn and faults for a long time; SOAK='...' passes arguments
	@scripts/setup test
	go run ./test/soak $(SOAK)

fuzz: ## Run each fuzz target for a while
	@scripts/setup demo
	scripts/fuzz

test-upgrade: ## Upgrade hosts under traffic from the agent of a commit, given as BASE=...
	@scripts/setup test
	rm -rf bin/earlier && mkdir -p bin/earlier
	git archive '$(BASE)' | tar -x -C bin/earlier
	cd bin/earlier && GOWORK=off go build ./cmd/l2agent
	L2AGENT_EARLIER=$(CURDIR)/bin/earlier/l2agent go test -count=1 -tags upgrade -run Upgrade ./test/e2e/hosts

apidiff: ## Compare the public API with that of a commit, given as BASE=...
	@scripts/setup build
	scripts/apidiff $(BASE)

deb: ## Write a Debian package of all programs to dist/
	@scripts/setup build
	VERSION='$(VERSION)' scripts/package deb

rpm: ## Write an RPM package of all programs to dist/
	@scripts/setup build
	VERSION='$(VERSION)' scripts/package rpm

image: ## Write an OCI image of all programs to dist/; needs no Docker
	@scripts/setup build
	VERSION='$(VERSION)' scripts/image

test-packages: ## Try both packages, the image, the container recipes and "go install", as root; takes minutes
	@scripts/setup packages
	go test -count=1 -timeout 25m -tags packages ./test/e2e/packages

lint: ## Check all code with golangci-lint, which includes go vet and gofmt
	@scripts/setup lint
	@$(GOLANGCI) version --short 2>/dev/null | grep -qxF '$(GOLANGCI_VERSION:v%=%)' || { \
		echo 'Installing golangci-lint $(GOLANGCI_VERSION) into bin/tools'; \
		GOBIN='$(CURDIR)/bin/tools' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION); }
	$(GOLANGCI) run --allow-parallel-runners $(PACKAGES)
	@for module in $(CONTRIB); do GOWORK=off go -C $$module list -deps -test ./... >/dev/null || { \
		echo "$$module does not build by itself; run: go -C $$module mod tidy"; exit 1; }; done

clean: ## Remove what was built
	rm -rf bin dist
