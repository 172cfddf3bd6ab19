package place

import (
	"cmp"
	"slices"
)

// A round looks at this many gangs of each account, and at this many in all, for one that could run.
const maxElders = 8

// The elder is the gang that has waited longest. Short jobs may stand ahead of it in
// line, but none that came after it may delay it: its room is reserved before their turns.

func (j *Job) isGang() bool { return j.Shape.MinNodes > 1 }

// compareAge orders one user's jobs in one queue as if none had a handicap.
func (j *Job) compareAge(other *Job) int {
	return cmp.Or(cmp.Compare(other.Priority, j.Priority), j.Submitted.Compare(other.Submitted), cmp.Compare(j.ID, other.ID))
}

// seniority is a job's rank without its handicap.
func (p *pass) seniority(j *Job) rank {
	r := p.rank(j)
	r.due -= j.due - j.Submitted.UnixNano()
	return r
}

func (p *pass) isSenior(j, to *Job) bool { return p.seniority(j).compare(p.seniority(to)) < 0 }

// reserveForElder finds the elder, and makes its early reservation.
func (p *pass) reserveForElder() {
	var gangs []turn
	for _, a := range p.accounts {
		room := maxElders
		a.gangs.Ascend(func(j *Job) bool {
			if p.claims[j] == 0 && p.allowedNodes(j) >= j.Shape.MinNodes {
				gangs = append(gangs, turn{job: j, rank: p.seniority(j)})
			}
			room--
			return room > 0
		})
	}
	slices.SortFunc(gangs, func(a, b turn) int { return a.rank.compare(b.rank) })
	for _, t := range gangs[:min(len(gangs), maxElders)] {
		if h := p.reserve(t.job); h != nil {
			p.elder, p.early, p.holds = t.job, h, append(p.holds, h)
			return
		}
	}
}

// dropEarly gives the early reservation up, once the elder's turn has come.
func (p *pass) dropEarly() {
	p.holds, p.early = slices.DeleteFunc(p.holds, func(h *hold) bool { return h == p.early }), nil
}
