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
	"github.com/sched/sched/protocol/schedv1"
)

// Each line of input is a name and its settings. Every command but check is followed by a round.
//
//	cluster [limit=N]  a new one; cpus, gib, user, down, silent, faulty=CARD, and for each
//	                   kind of card: cards=COUNTxMODEL[,modelled][,SUPPLY:AMOUNT][,NOISY~AMOUNT]
//	submit, check      nodes=MIN[-MAX], gpus, cpus, gib, user, array, priority, backoff=SECONDS,
//	                   allow-modelled, and for each alternative: demands=EXACTLY:AMOUNT,AT-LEAST>AMOUNT
//	end [after=SECONDS]  ends one element of each job named
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var s *sim
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			var out strings.Builder
			if d.Cmd == "cluster" {
				s = newSim(t)
				d.MaybeScanArgs(t, "limit", &s.limit)
			}
			var after int
			d.MaybeScanArgs(t, "after", &after)
			s.now = s.now.Add(time.Duration(after) * time.Second)
			for line := range strings.Lines(d.Input) {
				s.obey(&out, d.Cmd, parseLine(line))
			}
			if d.Cmd != "check" {
				s.printRound(&out)
			}
			return out.String()
		})
	})
}

type line struct {
	name     string
	settings map[string][]string
}

func parseLine(text string) line {
	words := strings.Fields(text)
	l := line{words[0], map[string][]string{}}
	for _, word := range words[1:] {
		key, value, _ := strings.Cut(word, "=")
		l.settings[key] = append(l.settings[key], value)
	}
	return l
}

func (l line) has(key string) bool              { return l.settings[key] != nil }
func (l line) text(key, fallback string) string { return append(l.settings[key], fallback)[0] }

func number(text string) float64 {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		panic(err)
	}
	return n
}

func term(text string) (name string, operator byte, amount uint64) {
	i := strings.IndexAny(text, ":~>")
	return text[:i], text[i], uint64(number(text[i+1:]))
}

func (l line) shape() *Shape {
	least, most, _ := strings.Cut(l.text("nodes", "1"), "-")
	milli := int64(number(l.text("gpus", "0")) * WholeCard)
	s := &Shape{
		Owner: l.text("user", "ada"), AllowModelled: l.has("allow-modelled"),
		MinNodes: int(number(least)), MaxNodes: int(number(cmp.Or(most, least))),
		Cards: int((milli + WholeCard - 1) / WholeCard), CardMilli: min(milli, WholeCard),
		CPUMilli: int64(number(l.text("cpus", "1")) * 1000), Memory: int64(number(l.text("gib", "0"))) << 30,
	}
	for _, alternative := range l.settings["demands"] {
		var demands []contract.Demand
		for text := range strings.SplitSeq(alternative, ",") {
			name, operator, amount := term(text)
			bound := map[byte]contract.Bound{':': contract.Exactly, '>': contract.AtLeast}[operator]
			demands = append(demands, contract.Demand{Name: name, Bound: bound, Amount: amount, Origin: "its plan"})
		}
		s.Alternatives = append(s.Alternatives, demands)
	}
	return s
}

func (s *sim) join(l line) {
	n := s.addNode(l.name, int64(number(l.text("cpus", "16"))*1000), int64(number(l.text("gib", "64")))<<30, l.settings["user"])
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
	for _, card := range l.settings["faulty"] {
		n.Devices[int(number(card))].Faulty = true
	}
}

func (s *sim) obey(out *strings.Builder, command string, l line) {
	switch command {
	case "cluster":
		s.join(l)
	case "end":
		s.end(s.jobs[slices.IndexFunc(s.jobs, func(j *job) bool { return j.name == l.name })])
	case "submit":
		j := s.submit(l.name, l.shape(), int(number(l.text("array", "1"))))
		j.priority = int32(number(l.text("priority", "0")))
		j.waiting[0].NotBefore = s.now.Add(time.Duration(number(l.text("backoff", "0"))) * time.Second)
	case "check":
		s.printCheck(out, l)
	default:
		s.t.Fatalf("there is no command %q", command)
	}
}

func (s *sim) printCheck(out *strings.Builder, l line) {
	class := func(model string, count uint32, nodes []string, supplies []*schedv1.Supply) {
		fmt.Fprintf(out, "  %d %s %v:", count, cmp.Or(model, "host"), nodes)
		for _, supply := range supplies {
			fmt.Fprintf(out, " %s=%s", supply.GetName(), cmp.Or(supply.GetText(), fmt.Sprint(supply.GetAmount())))
		}
		fmt.Fprintln(out)
	}
	r := Refuse(s.nodes, l.shape())
	if r == nil {
		fmt.Fprintln(out, l.name, "is admitted")
		for _, m := range Matches(s.nodes, l.shape()) {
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

func (s *sim) printRound(out *strings.Builder) {
	outcome := s.round()
	for _, p := range outcome.Placements {
		fmt.Fprint(out, s.jobs[p.Job].name, " starts on")
		for _, share := range p.Shares {
			fmt.Fprint(out, " ", share.Node, share.Devices)
		}
		fmt.Fprintln(out)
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
