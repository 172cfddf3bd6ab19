package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/protocol/schedv1"
)

func newTokenCommand(app *app) *cobra.Command {
	return group("token", "Let people, agents and servers in", newTokenCreateCommand(app), newTokenListCommand(app), newTokenRevokeCommand(app))
}

func newTokenCreateCommand(app *app) *cobra.Command {
	const roles = "user, admin, agent or server"
	var role string
	request := &schedv1.CreateTokenRequest{}
	cmd := &cobra.Command{
		Use:   "create --role ROLE",
		Short: "Print a new token, this once",
		Example: `  sched token create --role user --user alice
  sched token create --role agent --lifetime 1h`,
		Args: arguments(),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			request.Role = schedv1.Role(schedv1.Role_value["ROLE_"+strings.ToUpper(role)])
			switch {
			case role == "":
				return usageError(cmd, "--role is missing; it is "+roles)
			case request.Role == schedv1.Role_ROLE_UNSPECIFIED:
				return fmt.Errorf("--role: %q is not %s", role, roles)
			case request.Role == schedv1.Role_ROLE_USER && request.User == "":
				return usageError(cmd, "--user is missing; it names the account that the token's jobs run as")
			}
			return nil
		},
		RunE: app.online(func(ctx context.Context, _ []string) error {
			resp, err := app.cluster.CreateToken(ctx, request)
			if err != nil {
				return err
			}
			result := append(render.Object{{Key: "token", Value: resp.GetToken()}}, render.Fields(resp.GetDetails())...)
			return app.print(result, render.Line(resp.GetToken())+"\n")
		}),
	}
	cmd.Flags().StringVar(&role, "role", "", "the `ROLE`: "+roles)
	cmd.Flags().StringVar(&request.User, "user", "", "the `NAME` of the account that a user's or an admin's jobs run as")
	durationFlag(cmd, &request.Lifetime, "lifetime", "expire after this `DURATION`, or never with 0 (default 365d for people, 24h for hosts)")
	return cmd
}

func newTokenListCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the tokens, without their secrets",
		Args:  arguments(),
		RunE: app.online(func(ctx context.Context, _ []string) error {
			resp, err := app.cluster.ListTokens(ctx, &schedv1.ListTokensRequest{})
			if err != nil {
				return err
			}
			header := []string{"ID", "ROLE", "USER", "CREATED", "EXPIRES"}
			return app.print(resp.GetTokens(), render.Table(header, resp.GetTokens(), func(t *schedv1.Token) []string {
				return []string{
					t.GetId(), render.Word(t.GetRole()), cmp.Or(t.GetUser(), "-"),
					render.Time(t.GetCreatedAt()), cmp.Or(render.Time(t.GetExpiresAt()), "never"),
				}
			}))
		}),
	}
}

func newTokenRevokeCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "revoke ID",
		Short: "Revoke a token, given by its listed id or in full",
		Args:  arguments("ID"),
		RunE: app.online(func(ctx context.Context, args []string) error {
			id := args[0]
			if whole, err := identity.ParseToken(id); err == nil {
				id = identity.TokenID(whole.GetSecret())
			}
			if _, err := app.cluster.RevokeToken(ctx, &schedv1.RevokeTokenRequest{Id: id}); err != nil {
				return err
			}
			return app.confirm(render.Object{{Key: "id", Value: id}}, "token %s is revoked", id)
		}),
	}
}
