version: "2"
run:
  tests: true
  allow-parallel-runners: true
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, misspell, nolintlint, unconvert, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # The table of folders in docs/architecture.md. In lax mode the longest matching prefix decides.
      rules:
        contract:
          list-mode: strict
          files: ["**/protocol/contract/*.go", "!$test"]
          allow: [$gostd]
        protocol:
          list-mode: lax
          files: ["${config-path}/protocol/**", "!${config-path}/protocol/client/**"]
          allow: [github.com/sched/sched/protocol]
          deny: &ours
            - pkg: github.com/sched/sched
              desc: see the table of folders in docs/architecture.md
        client:
          list-mode: lax
          files: ["${config-path}/protocol/client/**"]
          allow: [github.com/sched/sched/protocol, github.com/sched/sched/internal]
          deny: *ours
        raftstore:
          list-mode: lax
          files: ["${config-path}/raftstore/**"]
          allow: [github.com/sched/sched/raftstore]
          deny: *ours
        scheduler:
          list-mode: lax
          files: ["${config-path}/scheduler/**"]
          allow:
            - github.com/sched/sched/scheduler
            - github.com/sched/sched/protocol
            - github.com/sched/sched/raftstore
            - github.com/sched/sched/internal
          deny: *ours
        agent:
          list-mode: lax
          files: ["${config-path}/agent/**"]
          allow:
            - github.com/sched/sched/agent
            - github.com/sched/sched/protocol
            - github.com/sched/sched/plugins/sdk
            - github.com/sched/sched/internal
          deny: *ours
        sdk:
          list-mode: lax
          files: ["${config-path}/plugins/sdk/**", "${config-path}/plugins/internal/**"]
          allow:
            - github.com/sched/sched/protocol
            - github.com/sched/sched/plugins/sdk
            - github.com/sched/sched/plugins/internal
          deny: *ours
        process:
          list-mode: lax
          files: ["${config-path}/plugins/process/**"]
          allow:
            - github.com/sched/sched/protocol
            - github.com/sched/sched/plugins/sdk
            - github.com/sched/sched/plugins/internal
            - github.com/sched/sched/plugins/process
          deny: *ours
        nvidia:
          list-mode: lax
          files: ["${config-path}/plugins/nvidia/**"]
          allow:
            - github.com/sched/sched/protocol
            - github.com/sched/sched/plugins/sdk
            - github.com/sched/sched/plugins/internal
            - github.com/sched/sched/plugins/nvidia
          deny: *ours
        internal:
          list-mode: lax
          files: ["${config-path}/internal/**"]
          allow:
            - github.com/sched/sched/internal
            - github.com/sched/sched/protocol/backendv1
            - github.com/sched/sched/protocol/contract
            - github.com/sched/sched/protocol/schedv1
          deny: *ours
