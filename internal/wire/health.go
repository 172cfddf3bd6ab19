package wire

import "github.com/sched/sched/protocol/schedv1"

const (
	// NetworkSupply is the throughput between a node and a peer.
	NetworkSupply = "network-bytes-per-second"
	// SecretBytes is the length of a call's secret.
	SecretBytes = 32
	// FirstPort and Ports are the range that nodes listen on, for ranks and for calls.
	FirstPort, Ports = 20000, 10000
	// MaxRoundDevices and MaxFindingBytes keep a round's report within one request.
	MaxRoundDevices, MaxFindingBytes = 64, 16 << 10
)

// RealChange reports whether a supply differs from what it was by more than noise, which is a tenth.
func RealChange(was, is *schedv1.Supply) bool {
	if was.GetKind() != is.GetKind() {
		return true
	}
	difference := max(was.GetAmount(), is.GetAmount()) - min(was.GetAmount(), is.GetAmount())
	return difference > 0 && (!is.GetNoisy() || difference > was.GetAmount()/10)
}

// Outcome is that of the worst check.
func (f *Finding) Outcome() schedv1.Outcome {
	worst := schedv1.Outcome_OUTCOME_SKIPPED
	for _, c := range f.GetChecks() {
		worst = max(worst, c.GetOutcome())
	}
	return worst
}
