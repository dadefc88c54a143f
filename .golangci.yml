version: "2"

run:
  timeout: 25m

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - wastedassign
  settings:
    depguard:
      rules:
        bundled-extensions:
          files: ["**/extensions/*/*.go", "**/extensions/*/**/*.go", "!**/extensions/internal/**", "!**/extensions/ovn/*.go", "!$test"]
          deny:
            - pkg: github.com/l2agent/l2agent/internal
              desc: a bundled extension uses the public API only
            - pkg: github.com/l2agent/l2agent/extensions/internal
              desc: a bundled extension uses the public API only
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
