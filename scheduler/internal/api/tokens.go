package api

import (
	"context"
	"regexp"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	joinLifetime   = 24 * time.Hour
	personLifetime = 365 * 24 * time.Hour
)

var accountName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}$`)

// NewToken makes the record of a secret. A lifetime of 0 is for ever.
func NewToken(secret []byte, role schedv1.Role, account string, lifetime time.Duration) *statepb.Token {
	now := time.Now()
	details := &schedv1.Token{Id: identity.TokenID(secret), Role: role, User: account, CreatedAt: timestamppb.New(now)}
	if lifetime != 0 {
		details.ExpiresAt = timestamppb.New(now.Add(lifetime))
	}
	return &statepb.Token{Details: details, Hash: identity.Digest(secret)}
}

// WhoAmI names the holder of the token.
func (s *Server) WhoAmI(ctx context.Context, _ *schedv1.WhoAmIRequest) (*schedv1.WhoAmIResponse, error) {
	who, role := callerOf(ctx), schedv1.Role_ROLE_USER
	if who.kind == admin {
		role = schedv1.Role_ROLE_ADMIN
	}
	return &schedv1.WhoAmIResponse{User: who.name, Role: role}, nil
}

// CreateToken makes a token. The cluster keeps only its hash.
func (s *Server) CreateToken(ctx context.Context, req *schedv1.CreateTokenRequest) (*schedv1.CreateTokenResponse, error) {
	holder, account, lifetime := kindOfRole[req.GetRole()], req.GetUser(), joinLifetime
	if holder == admin && account == "" {
		account = callerOf(ctx).name
	}
	switch {
	case holder == 0:
		return nil, invalid("the role must be server, agent, user or admin")
	case holder&people == 0 && account != "":
		return nil, invalid("only the roles user and admin have a user")
	case holder == user && account == "":
		return nil, invalid("a user's token needs the account that their jobs run as; add --user NAME")
	case holder&people != 0 && !accountName.MatchString(account):
		return nil, invalid("%.80q is no account name: use up to 64 letters, digits and _ . @ -", account)
	case req.GetLifetime().AsDuration() < 0:
		return nil, invalid("the lifetime is negative")
	case req.GetLifetime() != nil:
		lifetime = req.GetLifetime().AsDuration()
	case holder&people != 0:
		lifetime = personLifetime
	}
	secret := identity.NewSecret()
	token := NewToken(secret, req.GetRole(), account, lifetime)
	if _, err := propose(ctx, &statepb.Command{Command: &statepb.Command_AddToken{AddToken: token}}); err != nil {
		return nil, err
	}
	text, err := identity.FormatToken(&wire.Invitation{Servers: wire.APIs(s.servers()), Pin: identity.Digest(s.Authority.Certificate.Raw), Secret: secret})
	return &schedv1.CreateTokenResponse{Token: text, Details: token.GetDetails()}, err
}

// ListTokens lists the tokens, oldest first.
func (s *Server) ListTokens(context.Context, *schedv1.ListTokensRequest) (*schedv1.ListTokensResponse, error) {
	return read(s, func(v *state.View) (*schedv1.ListTokensResponse, error) {
		return &schedv1.ListTokensResponse{Tokens: v.Tokens()}, nil
	})
}

// RevokeToken refuses a token from now on, and ends its open streams.
func (s *Server) RevokeToken(ctx context.Context, req *schedv1.RevokeTokenRequest) (*schedv1.RevokeTokenResponse, error) {
	if _, err := propose(ctx, &statepb.Command{Command: &statepb.Command_RevokeToken{RevokeToken: req.GetId()}}); err != nil {
		return nil, err
	}
	s.grantOf(req.GetId()).revoke()
	return &schedv1.RevokeTokenResponse{}, nil
}
