package backends

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sched/sched/protocol/backendv1"
)

const maxModelled = 1024

// parseDevices reads the text of --devices: "" for the host's own cards, "none", or PROFILE:COUNT between commas.
func parseDevices(text string) (modelled []*backendv1.Modelled, err error) {
	if text == "" || text == "none" {
		return nil, nil
	}
	for item := range strings.SplitSeq(text, ",") {
		profile, digits, counted := strings.Cut(strings.TrimSpace(item), ":")
		if !counted {
			digits = "1"
		}
		count, err := strconv.ParseUint(digits, 10, 32)
		if profile == "" || err != nil || count < 1 || count > maxModelled {
			return nil, fmt.Errorf("--devices: %q is not PROFILE:COUNT with a count from 1 to %d; for no cards, write none", item, maxModelled)
		}
		if slices.ContainsFunc(modelled, func(m *backendv1.Modelled) bool { return m.GetProfile() == profile }) {
			return nil, fmt.Errorf("--devices names %q twice", profile)
		}
		modelled = append(modelled, &backendv1.Modelled{Profile: profile, Count: uint32(count)})
	}
	return modelled, nil
}

// share hands each profile to the first backend that knows it.
func (p *Pool) share(modelled []*backendv1.Modelled) error {
	for _, m := range modelled {
		i := slices.IndexFunc(p.backends, func(b *backend) bool { return slices.Contains(b.description.GetProfiles(), m.GetProfile()) })
		if i < 0 {
			var known []string
			for _, b := range p.backends {
				known = append(known, b.description.GetProfiles()...)
			}
			return fmt.Errorf("--devices: no backend has a profile %q; choose from: %s", m.GetProfile(), strings.Join(append(known, "none"), ", "))
		}
		request := p.backends[i].request
		request.Modelled = append(request.Modelled, m)
	}
	return nil
}
