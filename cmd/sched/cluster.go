package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/schedv1"
)

func newClusterCommand(app *app) *cobra.Command {
	return group("cluster", "Manage the servers, their settings and their backups",
		newMembersCommand(app), newMemberRemoveCommand(app), newSettingsCommand(app), newAuditCommand(app),
		newBackupCommand(app), newRestoreCommand(app), newRecoverCommand(app), newVerifyCommand(app), newNATSConfigCommand(app))
}

func newMembersCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "members",
		Short: "List the servers",
		Args:  arguments(),
		RunE: app.online(func(ctx context.Context, _ []string) error {
			resp, err := app.cluster.ListMembers(ctx, &schedv1.ListMembersRequest{})
			if err != nil {
				return err
			}
			return app.print(resp.GetMembers(), render.Table([]string{"NAME", "ADDRESS", "ROLE"}, resp.GetMembers(), func(m *schedv1.Member) []string {
				role := "follower"
				switch {
				case m.GetLeader():
					role = "leader"
				case m.GetUnreachable():
					role = "unreachable"
				case !m.GetVoter():
					role = "catching up"
				}
				return []string{m.GetName(), m.GetAddress(), role}
			}))
		}),
	}
}

func newMemberRemoveCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Take a server out of the cluster",
		Args:  arguments("NAME"),
		RunE: app.online(func(ctx context.Context, args []string) error {
			if _, err := app.cluster.RemoveMember(ctx, &schedv1.RemoveMemberRequest{Name: args[0]}); err != nil {
				return err
			}
			return app.confirm(render.Object{{Key: "name", Value: args[0]}}, "server %s is removed", args[0])
		}),
	}
}

func newAuditCommand(app *app) *cobra.Command {
	request := &schedv1.ListAuditRequest{}
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List who changed what, oldest first",
		Args:  arguments(),
		RunE: app.online(func(ctx context.Context, _ []string) error {
			var entries []*schedv1.AuditEntry
			for {
				page, err := app.cluster.ListAudit(ctx, request)
				if err != nil {
					return err
				} else if len(page.GetEntries()) == 0 {
					break
				}
				entries = append(entries, page.GetEntries()...)
				request.After = entries[len(entries)-1].GetSerial()
			}
			return app.print(entries, render.Table([]string{"SERIAL", "TIME", "ACTOR", "ACTION"}, entries, func(e *schedv1.AuditEntry) []string {
				return []string{fmt.Sprint(e.GetSerial()), render.Time(e.GetTime()), e.GetActor(), e.GetAction()}
			}))
		}),
	}
	cmd.Flags().Uint64Var(&request.After, "after", 0, "only the entries past this `SERIAL`")
	return cmd
}
