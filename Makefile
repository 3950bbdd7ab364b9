# `make` builds bin/supervisor. `make help` lists the other targets.

GO      ?= go
PREFIX  ?= /usr/local
DESTDIR ?=
ARCH    ?= $(shell $(GO) env GOARCH)
VERSION ?= $(shell scripts/version)
# Extra flags for `go test`, such as TESTFLAGS='-run Policy -v'.
TESTFLAGS ?=

export GO VERSION
# libcontainer, libseccomp and SQLite are partly C.
export CGO_ENABLED := 1
# No path of this machine in the binary, and one build cache for every checkout.
export GOFLAGS += -trimpath

# The slowest packages start first.
PACKAGES = ./tests ./tests/workspace ./tests/real ./tests/channels ./sandbox ./...
# The packages of the trusted core and the proxy that share memory between goroutines.
CONCURRENT = ./sandbox/... ./audit ./internal/core/... ./internal/broker ./internal/link ./internal/worker ./internal/egress/...
# Go's test cache cannot see that the end-to-end tests depend on the binary.
GOTEST = scripts/with-binary $(GO) test -count=1 -vet=off -v

.PHONY: cover test-race arm64-machine
.PHONY: build test lint demo apparmor apparmor-tests bench stress fuzz eval test-layers test-projects test-network test-siem test-ollama test-mcp test-open-webui test-e2b test-agents test-live test-firefox test-arm64 deb install uninstall clean help
# Targets install packages and share the machine's cores; none gains from -j.
.NOTPARALLEL:

build: ## build bin/supervisor and its small client, installing the C compiler and libseccomp if missing
	@scripts/need build
	scripts/build bin/supervisor
	scripts/build-client bin/supervisor-client

test: build ## run the unit and end-to-end tests, and list those that skip (COVER=1 to measure coverage)
	@scripts/need test
	scripts/test $(if $(COVER),cover,plain) -timeout 20m $(TESTFLAGS) $(PACKAGES)

cover: ## run those tests, and fail if they cover too little of the trusted core
	$(MAKE) test COVER=1

test-race: build ## run them under the race detector (RACE=short for the unit tests of the trusted core and the proxy)
	@scripts/need test
	scripts/test race -timeout 60m $(TESTFLAGS) $(if $(filter short,$(RACE)),$(CONCURRENT),$(PACKAGES))

lint: ## run golangci-lint, which includes go vet's checks, on all code
	@scripts/need build
	scripts/lint

demo: build ## take some commands through the pipeline, in a temporary state folder
	@scripts/demo bin/supervisor

apparmor: build ## let bin/supervisor make user namespaces on Ubuntu 24.04 and later
	@scripts/apparmor bin/supervisor

apparmor-tests: ## let the tests do so too, through a launcher that only you can run
	@scripts/apparmor tests

bench: build ## measure against bubblewrap, runc and other peers, and fail if a target is missed
	@scripts/need bench agents
	scripts/with-tool e2b $(GOTEST) -tags bench -timeout 60m $(TESTFLAGS) ./tests/bench

stress: build ## run the service under load and faults (STRESS=short for the short form)
	@scripts/need test $(if $(filter short,$(STRESS)),,agents)
	$(if $(filter short,$(STRESS)),,scripts/with-tool e2b) $(GOTEST) -tags stress -timeout 60m $(TESTFLAGS) ./tests/stress

fuzz: build ## run each fuzz target for FUZZTIME
	scripts/fuzz $(or $(FUZZTIME),2m)

test-layers: build ## take each protection away in a test build, and hold the tests to noticing
	@scripts/need test
	$(GOTEST) -tags layers -timeout 30m $(TESTFLAGS) ./tests/layers

test-projects: build ## run real projects' own tests outside and inside (PROJECTS=ci for one a language)
	@scripts/need projects
	$(GOTEST) -tags projects -timeout 90m $(TESTFLAGS) ./tests/projects

test-network: build ## take real package managers and clients through the proxy, to local servers
	@scripts/need network
	scripts/with-tool network $(GOTEST) -tags network -timeout 15m $(TESTFLAGS) ./tests/network

test-siem: build ## ship the export with rsyslog through restarts, and check it against OCSF's schema
	@scripts/need test agents
	scripts/with-tool siem $(GOTEST) -tags siem $(TESTFLAGS) ./tests/siem

test-ollama: build ## drive the binary against a real Ollama server
	scripts/with-tool ollama $(GOTEST) -tags ollama -timeout 15m $(TESTFLAGS) ./tests/ollama

eval: build ## score the model loop beside mini-swe-agent (EVAL_URL and EVAL_MODEL name a server of your own)
	@scripts/need test agents
	SUITE=eval $(if $(EVAL_URL),,scripts/with-tool ollama) scripts/with-binary tests/agents/run mini

test-mcp: build ## drive the MCP server with the MCP Inspector's CLI
	scripts/with-tool mcp-inspector $(GOTEST) -tags inspector $(TESTFLAGS) ./tests/inspector

test-open-webui: build ## run the real Open WebUI against the HTTP channel
	scripts/with-tool open-webui $(GOTEST) -tags openwebui -run RealOpenWebUI $(TESTFLAGS) ./tests/channels

test-e2b: build ## drive the E2B channel with the real SDKs, and with OpenAI's Agents SDK
	@scripts/need test agents
	scripts/with-tool e2b $(GOTEST) -run SDK $(TESTFLAGS) ./tests/e2b

test-agents: build ## run other people's coding agents in the sandbox (AGENTS=ci for two, or AGENTS='codex aider')
	@scripts/need test agents
	scripts/with-binary tests/agents/run $(AGENTS)

test-live: build ## reload a page in Chromium from a Vite dev server in the sandbox
	@scripts/need live
	$(GOTEST) -tags live $(TESTFLAGS) ./tests/live

test-firefox: build ## sign in to the console in Firefox, follow the log and approve a command
	@scripts/need firefox
	$(GOTEST) -tags firefox -run Firefox $(TESTFLAGS) ./tests/console

test-arm64: arm64-machine ## install the arm64 package in an emulated machine and test it there
	tests/arm64/run

arm64-machine: build
	@scripts/need arm64
	packaging/make-deb arm64
	tests/arm64/prepare

deb: build ## write dist/agent-supervisor_VERSION_ARCH.deb (ARCH=arm64 or amd64)
	packaging/make-deb $(ARCH)

# sudo often has no Go on its PATH, so `make && sudo make install` must not build again.
stale = $(shell test -x bin/supervisor -a -x bin/supervisor-client && \
	find . -type f -newer bin/supervisor ! -path './.*' ! -path './bin/*' ! -path './dist/*' -print -quit || echo missing)

install: $(if $(stale),build) ## install under PREFIX (default /usr/local), inside DESTDIR if set
	packaging/install add '$(PREFIX)' '$(DESTDIR)'

uninstall: ## remove what install added, keeping configuration and state
	packaging/install remove '$(PREFIX)' '$(DESTDIR)'

clean: ## remove what was built or downloaded
	rm -rf bin dist .cache

help: ## list the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 14
