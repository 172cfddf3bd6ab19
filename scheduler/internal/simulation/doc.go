// Package simulation holds a seeded test of the state machine, the dispatcher
// and the nodes' mirrors together, under a network that drops, doubles and
// reorders messages, and under crashes. Raft, hosts and time are modelled.
//
// To see one seed's story: go test -run Simulation/seed=17 -v
package simulation
