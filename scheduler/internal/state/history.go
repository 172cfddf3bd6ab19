package state

import (
	"time"

	"github.com/sched/sched/scheduler/internal/place"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

func mapped[From, To any](items []From, convert func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

func encodeHistory(h place.History) *statepb.History {
	seen := func(s place.Seen) *statepb.Seen {
		return &statepb.Seen{Cards: int64(s.Cards), CardMilli: s.CardMilli, CpuMilli: s.CPUMilli, MemoryBytes: s.Memory, Models: s.Models, Count: s.Count}
	}
	return &statepb.History{
		Seen: mapped(h.Seen, seen), Learnt: mapped(h.Learnt, seen), Arrivals: h.Arrivals, LearntAt: h.LearntAt, TypicalRun: int64(h.TypicalRun),
		Use: mapped(h.Use, func(u place.Use) *statepb.Use {
			return &statepb.Use{Day: u.Day, Queue: u.Queue, User: u.User, Amount: u.Amount}
		}),
	}
}

func decodeHistory(h *statepb.History) place.History {
	seen := func(s *statepb.Seen) place.Seen {
		kind := place.Kind{Cards: int(s.GetCards()), CardMilli: s.GetCardMilli(), CPUMilli: s.GetCpuMilli(), Memory: s.GetMemoryBytes(), Models: s.GetModels()}
		return place.Seen{Kind: kind, Count: s.GetCount()}
	}
	return place.History{
		Seen: mapped(h.GetSeen(), seen), Learnt: mapped(h.GetLearnt(), seen), Arrivals: h.GetArrivals(), LearntAt: h.GetLearntAt(),
		TypicalRun: time.Duration(h.GetTypicalRun()),
		Use: mapped(h.GetUse(), func(u *statepb.Use) place.Use {
			return place.Use{UseKey: place.UseKey{Day: u.GetDay(), Queue: u.GetQueue(), User: u.GetUser()}, Amount: u.GetAmount()}
		}),
	}
}
