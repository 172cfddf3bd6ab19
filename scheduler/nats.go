package scheduler

import "github.com/sched/sched/scheduler/internal/broker"

// NATSFiles gives, by file name, the configuration and certificates for an
// external NATS cluster at these addresses. data is any server's folder.
func NATSFiles(data string, addresses []string) (map[string][]byte, error) {
	s, authority, err := loadAuthority(data)
	if err != nil {
		return nil, err
	}
	return broker.External{Addresses: addresses, Secret: s.CAKey}.Files(authority)
}
