version: "2"

run:
  timeout: 25m
  build-tags: [upgrade]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - wastedassign
  settings:
    depguard:
      rules:
        leaves:
          list-mode: lax
          files: ["${base-path}/bridge/flow/*.go", "${base-path}/rpc/resource/*.go", "!$test"]
          allow:
            - github.com/l2agent/l2agent/internal/base/
          deny:
            - { pkg: github.com/l2agent/l2agent, desc: anyone may import a leaf }
        internal:
          list-mode: lax
          files: ["${base-path}/internal/**", "!${base-path}/internal/testlab/**", "!$test"]
          allow:
            - github.com/l2agent/l2agent/bridge/flow
            - github.com/l2agent/l2agent/extensions/watchfile
            - github.com/l2agent/l2agent/extensions/yamlfile
          deny:
            - { pkg: github.com/l2agent/l2agent/agent, desc: internal/ serves the agent and the public API }
            - { pkg: github.com/l2agent/l2agent/extensions, desc: internal/ serves the agent and the public API }
            - { pkg: github.com/l2agent/l2agent/bridge, desc: internal/ serves the agent and the public API }
        source:
          files: ["${base-path}/internal/source/**"]
          deny:
            - { pkg: github.com/l2agent/l2agent/internal/flowmgr, desc: only the agent joins what is wanted to flows }
            - { pkg: github.com/l2agent/l2agent/internal/pipeline, desc: only the agent joins what is wanted to flows }
        flowmgr:
          files: ["${base-path}/internal/flowmgr/**"]
          deny:
            - { pkg: github.com/l2agent/l2agent/internal/source, desc: only the agent joins what is wanted to flows }
        pure: # The state machine and the planners do no I/O.
          list-mode: strict
          files: ["${base-path}/agent/internal/port/**", "${base-path}/agent/internal/flows/**", "${base-path}/internal/pipeline/**", "!$test"]
          allow:
            - bytes$
            - cmp$
            - crypto/sha256$
            - encoding/binary$
            - errors$
            - fmt$
            - hash/fnv$
            - iter$
            - maps$
            - math$
            - math/bits$
            - net/netip$
            - reflect$
            - slices$
            - strconv$
            - strings$
            - github.com/l2agent/l2agent/agent/internal/flows/
            - github.com/l2agent/l2agent/bridge/flow$
            - github.com/l2agent/l2agent/internal/base/set$
            - github.com/l2agent/l2agent/internal/base/sorted$
            - github.com/l2agent/l2agent/internal/flowmgr/cookie$
            - github.com/l2agent/l2agent/internal/pipeline$
            - github.com/l2agent/l2agent/internal/source$
            - github.com/l2agent/l2agent/rpc/resource$
        assembly:
          files: ["$all", "!${base-path}/agent/internal/app/*.go", "!$test"]
          deny:
            - { pkg: github.com/l2agent/l2agent/agent/internal/rpcloop, desc: only app assembles the agent }
            - { pkg: github.com/l2agent/l2agent/internal/source/neutron, desc: only app assembles the agent }
            - { pkg: github.com/l2agent/l2agent/internal/source/saved, desc: only app assembles the agent }
            - { pkg: github.com/l2agent/l2agent/internal/source/standalone, desc: only app assembles the agent }
        testlab:
          files: ["$all", "!${base-path}/internal/testlab/**", "!${base-path}/test/**", "!${base-path}/agent/agenttest/**", "!$test"]
          deny:
            - { pkg: github.com/l2agent/l2agent/internal/testlab, desc: the lab is for tests }
        bundled-extensions:
          files: ["**/extensions/*/*.go", "**/extensions/*/**/*.go", "!**/extensions/internal/**", "!**/extensions/ovn/*.go", "!$test"]
          deny:
            - pkg: github.com/l2agent/l2agent/internal
              desc: a bundled extension uses the public API only
            - pkg: github.com/l2agent/l2agent/extensions/internal
              desc: a bundled extension uses the public API only
        contrib: # Go lets these modules import internal/, as their paths begin with this one's.
          files: ["${base-path}/contrib/**", "!$test"]
          deny:
            - { pkg: github.com/l2agent/l2agent/internal, desc: a module in contrib uses the public API only }
        bridge:
          files: ["**/bridge/**"]
          deny:
            - pkg: github.com/l2agent/l2agent/rpc
              desc: bridge and rpc know nothing of each other
        rpc:
          files: ["**/rpc/**"]
          deny:
            - pkg: github.com/l2agent/l2agent/bridge
              desc: bridge and rpc know nothing of each other
    exhaustive:
      explicit-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,*testing.B,testing.TB" }]
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
  exclusions:
    presets:
      - std-error-handling # Close, Flush, printing and the like

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
