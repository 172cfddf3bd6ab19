package place

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// Each line of input is a name and its settings. Every command takes after=DURATION, and all but check and why are followed by a round.
//
//	cluster [limit=N] [policy=NAME]  a new one; cpus, gib, user, down, silent, label=KEY:VALUE, faulty=CARD, slow=CARD,
//	               link=CARD-CARD:STRENGTH, and for each kind of card: cards=COUNTxMODEL[,modelled][,SUPPLY:AMOUNT][,NOISY~AMOUNT]
//	queue          priority, quota, limit, user-limit, preempt, min-run
//	maintenance    nodes=NAME,NAME from=DURATION for=DURATION
//	submit, check  nodes=MIN[-MAX], gpus, cpus, gib, user, queue, array, priority, time, grace, backoff, no-restart,
//	               allow-modelled, select, exclude, same, near, mixed; demands=EXACTLY:AMOUNT,AT-LEAST>AMOUNT for each
//	               alternative, with ranked if they are in order of preference; prefer, in the same form
//	end            ends the oldest element of each job named
//	why            explains each job named
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var s *sim
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			var out strings.Builder
			policy, after := "default", "0s"
			d.MaybeScanArgs(t, "policy", &policy)
			d.MaybeScanArgs(t, "after", &after)
			if d.Cmd == "cluster" {
				s = newSim(t, must(PolicyNamed(policy)))
				d.MaybeScanArgs(t, "limit", &s.limit)
			}
			s.now = s.now.Add(must(time.ParseDuration(after)))
			for line := range strings.Lines(d.Input) {
				s.carryOut(&out, d.Cmd, parseInput(line))
			}
			if d.Cmd != "check" && d.Cmd != "why" {
				s.printRound(&out)
			}
			return out.String()
		})
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type input struct {
	name     string
	settings map[string][]string
}

func parseInput(text string) input {
	words := strings.Fields(text)
	l := input{words[0], map[string][]string{}}
	for _, word := range words[1:] {
		key, value, _ := strings.Cut(word, "=")
		l.settings[key] = append(l.settings[key], value)
	}
	return l
}

func (l input) has(key string) bool               { return l.settings[key] != nil }
func (l input) text(key, fallback string) string  { return append(l.settings[key], fallback)[0] }
func (l input) duration(key string) time.Duration { return must(time.ParseDuration(l.text(key, "0s"))) }
func (l input) milli(key, fallback string) int64  { return int64(number(l.text(key, fallback)) * 1000) }

func (l input) limit(key string) *int64 {
	if !l.has(key) {
		return nil
	}
	return new(l.milli(key, ""))
}

func number(text string) float64 { return must(strconv.ParseFloat(text, 64)) }

func term(text string) (name string, operator byte, amount uint64) {
	i := strings.IndexAny(text, ":~>")
	return text[:i], text[i], uint64(number(text[i+1:]))
}

func (l input) preferences(key string) (all []Preference) {
	for rank, alternative := range l.settings[key] {
		p := Preference{Rank: uint32(rank)}
		for text := range strings.SplitSeq(alternative, ",") {
			name, operator, amount := term(text)
			bound := map[byte]contract.Bound{':': contract.Exactly, '>': contract.AtLeast}[operator]
			p.Demands = append(p.Demands, contract.Demand{Name: name, Bound: bound, Amount: amount, Origin: "its plan"})
		}
		all = append(all, p)
	}
	return all
}

func (l input) shape() *Shape {
	least, most, _ := strings.Cut(l.text("nodes", "1"), "-")
	milli := l.milli("gpus", "0")
	s := &Shape{
		Owner: l.text("user", "ada"), AllowModelled: l.has("allow-modelled"), Preferred: l.preferences("prefer"),
		MinNodes: int(number(least)), MaxNodes: int(number(cmp.Or(most, least))),
		Selection: must(jobspec.ParseSelection(l.settings["select"], l.settings["exclude"])),
		Same:      l.text("same", ""), Near: l.settings["near"], Mixed: l.has("mixed"),
		Cards: int((milli + WholeCard - 1) / WholeCard), CardMilli: min(milli, WholeCard),
		CPUMilli: l.milli("cpus", "1"), Memory: int64(number(l.text("gib", "0"))) << 30,
	}
	for _, p := range l.preferences("demands") {
		s.Alternatives = append(s.Alternatives, p.Demands)
	}
	if l.has("ranked") {
		s.Ranked = l.preferences("demands")
	}
	return s
}

func (s *sim) join(l input) {
	n := s.newNode(l.name, l.milli("cpus", "16"), int64(number(l.text("gib", "64")))<<30, l.settings["user"])
	n.Ready, s.silent[n.Name] = !l.has("down"), l.has("silent")
	for _, kind := range l.settings["cards"] {
		traits := strings.Split(kind, ",")
		var supplies []contract.Supply
		for _, trait := range traits[1:] {
			if trait != "modelled" {
				name, operator, amount := term(trait)
				supplies = append(supplies, contract.Supply{Name: name, Amount: amount, Noisy: operator == '~'})
			}
		}
		cards, model, _ := strings.Cut(traits[0], "x")
		for range int(number(cards)) {
			s.addCard(n, model, slices.Contains(traits, "modelled"), supplies...)
		}
	}
	for i := range n.Devices {
		d := &n.Devices[i]
		d.Faulty, d.Slow = slices.Contains(l.settings["faulty"], d.ID), slices.Contains(l.settings["slow"], d.ID)
	}
	for _, link := range l.settings["link"] {
		pair, _, strength := term(link)
		from, to, _ := strings.Cut(pair, "-")
		put(&n.Devices[int(number(from))].Links, to, uint32(strength))
	}
	for _, label := range l.settings["label"] {
		key, value, _ := strings.Cut(label, ":")
		put(&n.Labels, key, value)
	}
	s.SetNode(n)
}

func (s *sim) named(name string) *simJob {
	return s.jobs[slices.IndexFunc(s.jobs, func(j *simJob) bool { return j.name == name })]
}

func (s *sim) carryOut(out *strings.Builder, command string, l input) {
	priority := int32(number(l.text("priority", "0")))
	switch command {
	case "cluster":
		s.join(l)
	case "queue":
		s.setQueue(l.name, Queue{
			Priority: priority, Quota: l.milli("quota", "0"), Limit: l.limit("limit"), UserLimit: l.limit("user-limit"),
			Preempt: l.has("preempt"), MinRun: l.duration("min-run"),
		})
	case "maintenance":
		from := s.now.Add(l.duration("from"))
		s.SetMaintenance(append(s.windows, &Maintenance{l.name, strings.Split(l.text("nodes", ""), ","), from, from.Add(l.duration("for"))}))
	case "end":
		s.end(s.named(l.name), s.named(l.name).running[0])
	case "submit":
		job := Job{Queue: l.text("queue", ""), Priority: priority, Shape: l.shape(), Limit: l.duration("time"), Grace: l.duration("grace"), NoRestart: l.has("no-restart")}
		s.submit(l.name, job, int(number(l.text("array", "1")))).waiting[0].NotBefore = s.now.Add(l.duration("backoff"))
	case "check":
		s.printCheck(out, l)
	case "why":
		s.printWhy(out, s.named(l.name))
	default:
		s.t.Fatalf("there is no command %q", command)
	}
}

func (s *sim) printCheck(out *strings.Builder, l input) {
	class := func(model string, count uint32, nodes []string, supplies []*schedv1.Supply) {
		fmt.Fprintf(out, "  %d %s %v:", count, cmp.Or(model, "host"), nodes)
		for _, supply := range supplies {
			fmt.Fprintf(out, " %s=%s", supply.GetName(), cmp.Or(supply.GetText(), fmt.Sprint(supply.GetAmount())))
		}
		fmt.Fprintln(out)
	}
	r := s.Refuse(l.text("queue", ""), l.shape())
	if r == nil {
		fmt.Fprintln(out, l.name, "is admitted")
		for _, m := range s.Matches(l.shape()) {
			class(m.GetModel(), m.GetNodeCount(), m.GetNodes(), m.GetSupplies())
		}
		return
	}
	fmt.Fprintf(out, "%s is refused: %s, %s, by %s\n", l.name, r.GetDemand(), r.GetWanted(), r.GetOrigin())
	for _, o := range r.GetOffers() {
		class(o.GetModel(), o.GetNodeCount(), o.GetNodes(), o.GetSupplies())
	}
	if r.GetRemedy() != "" {
		fmt.Fprintln(out, " ", r.GetRemedy())
	}
}

var (
	causeWords = []string{"starts", "backs off", "makes room", "queue limit", "user limit", "behind", "would delay", "maintenance", "no room"}
	checkWords = []string{"demand", "out of service", "unhealthy", "cards", "cpus", "memory", "maintenance", "reserved"}
)

func (s *sim) printWhy(out *strings.Builder, j *simJob) {
	x := s.Why(j.Job, s.ask())
	fmt.Fprint(out, j.name, ": ", causeWords[x.Cause])
	if x.Other != 0 {
		fmt.Fprint(out, " ", s.job(x.Other).name)
	}
	for i, holds := range []bool{x.Reserved, x.Scattered, x.Unserved} {
		if holds {
			fmt.Fprint(out, ", ", []string{"has a reservation", "scattered", "unserved"}[i])
		}
	}
	if start, outlook := s.Forecast(j.Job, s.ask())(); outlook == Foreseen {
		fmt.Fprintln(out, "; starts in", start.Sub(s.now))
	} else {
		fmt.Fprintln(out, "; cannot tell")
	}
	for _, f := range x.Falls {
		fmt.Fprintln(out, " ", cmp.Or(f.Name, checkWords[f.Check]), f.First)
	}
	for _, id := range x.FirstAhead {
		fmt.Fprintln(out, "  ahead:", s.job(id).name)
	}
}

func (s *sim) printRound(out *strings.Builder) {
	outcome := s.round()
	for _, p := range outcome.Placements {
		fmt.Fprint(out, s.job(p.Job).name, " starts on")
		for _, share := range p.Shares {
			fmt.Fprint(out, " ", share.Node, share.Devices)
		}
		fmt.Fprintln(out)
	}
	for _, e := range outcome.Evictions {
		for _, victim := range e.Victims {
			if e.Maintenance != nil {
				fmt.Fprintln(out, s.job(victim.Job).name, "stops for", e.Maintenance.Name)
			} else {
				fmt.Fprintln(out, s.job(victim.Job).name, "stops for", s.job(e.For).name)
			}
		}
	}
	for _, j := range s.jobs {
		if len(j.waiting) > 0 {
			fmt.Fprintln(out, j.name, "waits")
		}
	}
	if !outcome.Revisit.IsZero() {
		fmt.Fprintln(out, "revisit in", outcome.Revisit.Sub(s.now))
	}
}
