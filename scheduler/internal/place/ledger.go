package place

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	day = int64(24 * time.Hour)
	// UsageDays is how long the ledger keeps a day's use.
	UsageDays = 400
	// Use counts this much less for fair share with each day: half after a week.
	dailyDecay = 0.9057
	recentDays = 56
	// The cards that a user holds count as if used this much longer already, so that fair share acts at once.
	lookahead = time.Hour
)

// Use is the card time of one user in one queue on one day.
type Use struct {
	UseKey
	Amount int64 // thousandths of cards, times milliseconds
}

// UseKey names a day by its number since 1970, in UTC.
type UseKey struct {
	Day         int64
	Queue, User string
}

// ledger counts a share's card time when it is released.
type ledger struct {
	rows   map[UseKey]int64
	newest int64 // day
	users  map[string]*user
}

type user struct {
	days    map[int64]int64
	decayed float64
	asOf    int64 // the day of decayed; -1 when that is out of date

	held int64
	// heldSince sums thousandths times starts in milliseconds. It may wrap around: only a difference is used.
	heldSince int64
}

func newLedger() ledger { return ledger{rows: map[UseKey]int64{}, users: map[string]*user{}} }

func (l *ledger) user(name string) *user {
	u := l.users[name]
	if u == nil {
		u = &user{days: map[int64]int64{}}
		l.users[name] = u
	}
	return u
}

func milliseconds(t instant) int64 { return t / int64(time.Millisecond) }

func (u *user) hold(milli int64, since instant) {
	u.held += milli
	u.heldSince += milli * milliseconds(since)
}

// spread parts a run's card time until end by days.
func spread(r *run, milli int64, end instant, add func(Use)) {
	for from := max(r.start, end-UsageDays*day); from < end && milli > 0; {
		to := min(end, (from/day+1)*day)
		add(Use{UseKey{from / day, r.job.Queue, r.job.Shape.Owner}, milli * (milliseconds(to) - milliseconds(from))})
		from = to
	}
}

func (l *ledger) record(r *run, milli int64, end instant) { spread(r, milli, end, l.add) }

func (l *ledger) add(use Use) {
	u := l.user(use.User)
	l.rows[use.UseKey] += use.Amount
	u.days[use.Day] += use.Amount
	u.asOf = -1
	if use.Day <= l.newest {
		return
	}
	l.newest = use.Day
	for key := range l.rows {
		if key.Day < l.newest-UsageDays {
			delete(l.rows, key)
			delete(l.users[key.User].days, key.Day)
		}
	}
}

// recent is a user's decayed card time, with that of the runs that go on.
func (l *ledger) recent(name string, now instant) float64 {
	u, today := l.user(name), now/day
	if u.asOf != today {
		u.decayed, u.asOf = 0, today
		for d := today - recentDays; d <= today; d++ {
			u.decayed = u.decayed*dailyDecay + float64(u.days[d])
		}
	}
	return u.decayed + float64(max(u.held*milliseconds(now+int64(lookahead))-u.heldSince, 0))
}

func sortedUse(rows map[UseKey]int64) []Use {
	uses := make([]Use, 0, len(rows))
	for key, amount := range rows {
		uses = append(uses, Use{key, amount})
	}
	slices.SortFunc(uses, func(a, b Use) int {
		return cmp.Or(cmp.Compare(a.Day, b.Day), strings.Compare(a.Queue, b.Queue), strings.Compare(a.User, b.User))
	})
	return uses
}

// Usage lists card time by day, queue and user, with that of the runs that go on.
func (c *Cluster) Usage(now time.Time) []Use {
	rows := maps.Clone(c.ledger.rows)
	for _, r := range c.runs {
		spread(r, r.milli(), now.UnixNano(), func(use Use) { rows[use.UseKey] += use.Amount })
	}
	return sortedUse(rows)
}
