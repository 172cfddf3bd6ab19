version: v2
modules:
  - path: protocol/proto
lint:
  use: [BASIC]
breaking:
  use: [FILE]
