# Connect serves the API and the agents; backends speak gRPC, as go-plugin does.
version: v2
plugins:
  - local: protoc-gen-go
    out: .
    opt: module=github.com/sched/sched
  - local: protoc-gen-connect-go
    out: .
    opt: [module=github.com/sched/sched, simple]
    exclude_types: [sched.backend.v1.Backend]
  - local: protoc-gen-go-grpc
    out: .
    opt: module=github.com/sched/sched
    types: [sched.backend.v1.Backend]
