package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

func newQueueCommand(app *app) *cobra.Command {
	return group("queue", "List queues, or set their priorities, quotas and limits",
		newQueueListCommand(app), newQueueSetCommand(app), newQueueRemoveCommand(app))
}

func newQueueListCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the queues, with what they hold",
		Args:  arguments(),
		RunE: app.online(func(ctx context.Context, _ []string) error {
			resp, err := app.cluster.ListQueues(ctx, &schedv1.ListQueuesRequest{})
			if err != nil {
				return err
			}
			return app.print(resp.GetQueues(), render.Queues(resp.GetQueues()))
		}),
	}
}

func newQueueSetCommand(app *app) *cobra.Command {
	q := &schedv1.Queue{}
	request := &schedv1.SetQueueRequest{Queue: q}
	cmd := &cobra.Command{
		Use:     "set NAME",
		Aliases: []string{"create", "add"},
		Short:   "Make a queue, or change the settings that are given",
		Long:    "Make a queue, or change the settings that are given. The value none takes a setting back to its default.",
		Example: "  sched queue set research --quota 16 --limit 32 --users ada,bob\n  sched queue set urgent --priority 10 --preempt --max-time 1h",
		Args:    arguments("NAME"),
		RunE: app.online(func(ctx context.Context, args []string) error {
			q.Name = args[0]
			slices.Sort(request.Fields)
			request.Fields = slices.Compact(request.Fields)
			resp, err := app.cluster.SetQueue(ctx, request)
			if err != nil {
				return err
			}
			return app.print(resp.GetQueue(), render.Queues([]*schedv1.Queue{resp.GetQueue()}))
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	setting := func(field string, set func(string) error) func(string) error {
		return func(text string) error {
			if request.Fields = append(request.Fields, field); text == "none" {
				return nil
			}
			return set(text)
		}
	}
	flags.Func("priority", "queues with a higher `N` go first (default 0)", setting("priority", into(&q.Priority, parsePriority)))
	flags.Func("quota", "guarantee `N` cards, which others may borrow while they are unused", setting("quota_milli", into(&q.QuotaMilli, parseCards)))
	flags.Func("limit", "never hold more than `N` cards", setting("limit_milli", intoOptional(&q.LimitMilli, parseCards)))
	flags.Func("user-limit", "no user holds more than `N` cards in it", setting("user_limit_milli", intoOptional(&q.UserLimitMilli, parseCards)))
	flags.BoolFunc("preempt", "its jobs may stop those of a lower priority; --preempt=false ends that", setting("preempt", into(&q.Preempt, parseSwitch)))
	flags.Func("min-run", "its jobs run for this `DURATION` before they may be stopped for others (default 10m)", setting("min_run", into(&q.MinRun, parseDuration)))
	flags.Func("max-time", "the longest time limit, and that of a job which gives none: a `DURATION`", setting("max_time", into(&q.MaxTime, parseDuration)))
	flags.Func("max-priority", "its jobs may have a priority of at most `N`", setting("max_priority", intoOptional(&q.MaxPriority, parsePriority)))
	flags.Func("users", "only these `NAMES`, between commas, may submit to it", setting("users", func(text string) error {
		q.Users = append(q.Users, strings.Split(strings.ReplaceAll(text, " ", ""), ",")...)
		return nil
	}))
	return cmd
}

func into[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*field, err = parse(text)
		return err
	}
}

func intoOptional[T any](field **T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		*field = new(T)
		return into(*field, parse)(text)
	}
}

func parsePriority(text string) (int32, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	return int32(n), err
}

func parseSwitch(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("%q is neither true nor false", text)
	}
	return on, nil
}

func parseCards(text string) (milli uint64, err error) {
	cards, err := strconv.ParseFloat(text, 64)
	if err != nil || !(cards >= 0 && cards < 1e12) {
		return 0, fmt.Errorf("%q is neither a number of cards, such as 16 or 0.5, nor none", text)
	}
	return uint64(math.Round(cards * 1000)), nil
}

func parseDuration(text string) (*durationpb.Duration, error) {
	d, err := jobspec.ParseDuration(text)
	return durationpb.New(d), err
}

func newQueueRemoveCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Forget a queue that has no jobs; default goes back to its defaults",
		Args:  arguments("NAME"),
		RunE: app.online(func(ctx context.Context, args []string) error {
			if _, err := app.cluster.RemoveQueue(ctx, &schedv1.RemoveQueueRequest{Name: args[0]}); err != nil {
				return err
			}
			return app.confirm(render.Object{{Key: "name", Value: args[0]}}, "queue %s is removed", args[0])
		}),
	}
}
