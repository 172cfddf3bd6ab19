package plan

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"go.yaml.in/yaml/v4"

	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	maxRanks  = 1 << 16
	wholeCard = 1000
	// movedFolder holds the files that cannot keep their own path in the task's folder.
	movedFolder = ".plan"
)

// Inspect checks a job's plan, and calls visit with the plan of each rank that has
// files of its own, or of rank 0 alone. The response lacks only the alternatives.
func (d Dialect) Inspect(req *backendv1.InspectRequest, visit func(*Plan) error) (*backendv1.InspectResponse, error) {
	spec, source := req.GetSpec(), cmp.Or(req.GetSource(), "plan")
	if len(spec.GetCommand()) > 0 {
		return nil, fmt.Errorf("%s: this backend runs a plan, and no command; leave out the command, or the backend", source)
	}
	root, err := parseText(source, spec.GetPlan())
	if err != nil {
		return nil, err
	}
	response := &backendv1.InspectResponse{GpuMilli: wholeCard, Plan: spec.GetPlan()}
	ranks, cards := uint64(max(spec.GetNodes(), 1)), max(spec.GetGpuMilli()/wholeCard, 1)
	if spec.GetPerGpu() {
		ranks *= uint64(cards)
	} else if cards > 1 {
		response.Warnings = append(response.Warnings,
			fmt.Sprintf("the job books %d cards on each node, but a plan runs on one; add per: gpu to run a rank on each", cards))
	}
	if ranks > maxRanks {
		return nil, fmt.Errorf("%s: the job has %d ranks; a plan runs on at most %d", source, ranks, maxRanks)
	}

	var p *Plan
	for rank := range uint32(ranks) {
		if p, err = d.read(root, folder{req.GetFolder(), req.GetOnNode()}, rank); err != nil {
			return nil, err
		}
		if err := visit(p); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(p.inputs, sharded) {
			break
		}
	}
	if err := p.checkShards(spec, ranks); err != nil {
		return nil, err
	}
	if req.GetOnNode() {
		return response, nil
	}
	if err := p.ship(uint32(ranks), response); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(root.items, func(v *Value) bool { return v.key == "version" }) {
		root.items = append(root.items, &Value{key: "version", kind: yaml.ScalarNode, text: strconv.Itoa(formatVersion)})
	}
	w := writer{line: 1}
	w.value(root, false)
	response.Plan = w.String() + "\n"
	return response, nil
}

func sharded(path *Value) bool { return strings.Contains(path.text, rankMark) }

func (p *Plan) checkShards(spec *schedv1.JobSpec, ranks uint64) error {
	i := slices.IndexFunc(p.inputs, sharded)
	if i < 0 || ranks == 1 {
		return nil
	}
	if least := spec.GetMinNodes(); least != 0 && least < spec.GetNodes() {
		return p.inputs[i].Errorf("%s shards the plan over %d nodes, but the job may start on %d and leave shards out; give a fixed number of nodes",
			p.inputs[i].text, spec.GetNodes(), least)
	}
	for _, save := range p.saves {
		if !sharded(save) {
			return save.Errorf("%d ranks would save different results to %s; put {rank} in the path", ranks, save.text)
		}
	}
	return nil
}

// ship lists the files to send and to fetch, and rewrites the plan's paths to their names in the task's folder.
func (p *Plan) ship(ranks uint32, response *backendv1.InspectResponse) error {
	each := func(path *Value) uint32 {
		if sharded(path) {
			return ranks
		}
		return 1
	}
	names, sent := map[string]string{}, map[string]bool{}
	for _, input := range p.inputs {
		source := p.folder.resolve(input.text)
		if names[source] == "" {
			names[source] = localName(input, "in", len(names), false)
		}
		for rank := range each(input) {
			if name := forRank(names[source], rank); !sent[name] {
				sent[name] = true
				response.Send = append(response.Send, &backendv1.Shipment{Source: p.folder.resolve(forRank(input.text, rank)), Name: name})
			}
		}
		input.text = names[source]
	}

	saved := map[string]*Value{}
	for i, save := range p.saves {
		// An output never replaces an input, which another rank or attempt may still need.
		replacesInput := false
		for rank := range each(save) {
			replacesInput = replacesInput || sent[filepath.Clean(forRank(save.text, rank))]
		}
		name := localName(save, "out", i, replacesInput)
		for rank := range each(save) {
			target := forRank(save.text, rank)
			resolved := p.folder.resolve(target)
			if other := saved[resolved]; other != nil {
				return save.Errorf("%s is also saved to on line %d; give each buffer its own file", target, other.line)
			}
			if info, err := os.Stat(resolved); err == nil && info.IsDir() || strings.HasSuffix(target, "/") {
				return save.Errorf("%s is a folder; save to a file, such as result.npy", target)
			} else if errors.Is(err, syscall.ENOTDIR) {
				return save.Errorf("%s leads through a file where it needs a folder; choose another path", target)
			}
			saved[resolved] = save
			response.Fetch = append(response.Fetch, &schedv1.Output{Name: forRank(name, rank), Target: expandHome(target)})
		}
		save.text = name
	}
	return nil
}

// An output's name is read as a pattern, so these characters may not be in it.
var patternCharacters = regexp.MustCompile(`[*?\[\]{}\\]`)

// localName keeps a path as it is wherever that is safe, so that messages from a node name the file that the user knows.
func localName(path *Value, direction string, number int, move bool) string {
	clean := filepath.Clean(path.text)
	bare := strings.ReplaceAll(clean, rankMark, "")
	if !move && filepath.IsLocal(clean) && !strings.HasPrefix(clean, "~/") && !strings.HasPrefix(clean, movedFolder) && !patternCharacters.MatchString(bare) {
		return clean
	}
	own := fmt.Sprintf("%s-%d", direction, number)
	if sharded(path) {
		own += "-" + rankMark
	}
	base := strings.ReplaceAll(filepath.Base(clean), rankMark, "_")
	return filepath.Join(movedFolder, own, patternCharacters.ReplaceAllString(base, "_"))
}
