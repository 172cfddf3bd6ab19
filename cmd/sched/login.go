package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sched/sched/cmd/sched/internal/render"
	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/schedv1"
)

func newLoginCommand(app *app) *cobra.Command {
	config := &client.Config{}
	cmd := &cobra.Command{
		Use:   "login TOKEN",
		Short: "Check a token, and save it for the other commands",
		Long: `Check a token, and save it in the file that SCHED_CONFIG names, or else in your config directory.
With - for the token, it is read from standard input, which keeps it out of the shell's history.`,
		Args: arguments("TOKEN"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if config.Token = args[0]; config.Token == "-" {
				if config.Token, err = readToken(cmd.Context(), app); err != nil {
					return err
				}
			}
			config.Token = strings.Join(strings.Fields(config.Token), "")
			return login(cmd.Context(), app, config)
		},
	}
	cmd.Flags().StringSliceVar(&config.Servers, "server", nil, "call `HOST:PORT`, such as a tunnel, instead of the token's addresses")
	return cmd
}

func readToken(ctx context.Context, app *app) (string, error) {
	var token []byte
	read := make(chan error, 1)
	if fd := int(app.stdin.Fd()); term.IsTerminal(fd) {
		before, err := term.GetState(fd)
		if err != nil {
			return "", err
		}
		defer func() { _ = term.Restore(fd, before) }() // an interrupt would leave the echo off
		fmt.Fprint(app.stderr, "Token: ")
		defer fmt.Fprintln(app.stderr)
		go func() {
			token, err = term.ReadPassword(fd)
			read <- err
		}()
	} else {
		go func() {
			var err error
			token, err = io.ReadAll(io.LimitReader(app.stdin, 1<<16))
			read <- err
		}()
	}
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-read:
		return string(token), err
	}
}

func login(ctx context.Context, app *app, config *client.Config) error {
	path, err := client.DefaultConfigPath()
	if err != nil {
		return err
	}
	cluster, err := client.New(config)
	if err != nil {
		return err
	}
	app.use(cluster)
	me, err := cluster.WhoAmI(ctx, &schedv1.WhoAmIRequest{})
	if err != nil {
		return err
	}
	if role := me.GetRole(); role != schedv1.Role_ROLE_USER && role != schedv1.Role_ROLE_ADMIN {
		return errors.New("this token is for sched " + render.Word(role) + " --join; to log in, ask for one with the role user")
	}
	// The file may hold the only copy of an admin's token.
	if earlier, err := client.LoadConfig(path); err == nil && earlier.Token != config.Token {
		if err := earlier.Save(path + ".previous"); err != nil {
			return err
		}
		app.notef("the earlier login is kept in %s.previous", path)
	}
	if err := config.Save(path); err != nil {
		return err
	}
	role := render.Word(me.GetRole())
	result := render.Object{{Key: "user", Value: me.GetUser()}, {Key: "role", Value: role}, {Key: "config", Value: path}}
	return app.confirm(result, "logged in as %s (%s); saved in %s", me.GetUser(), role, path)
}
