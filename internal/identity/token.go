package identity

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
)

const (
	tokenPrefix   = "sched1_"
	secretBytes   = 24
	maxTokenBytes = 4096
)

// NewSecret makes the secret part of a token.
func NewSecret() []byte {
	secret := make([]byte, secretBytes)
	_, _ = rand.Read(secret) // documented never to fail
	return secret
}

// TokenID names a token in listings, without giving its secret away.
func TokenID(secret []byte) string { return hex.EncodeToString(Digest(secret)[:6]) }

// FormatToken gives one string with the servers' addresses, the CA's pin and a secret.
func FormatToken(t *wire.Invitation) (string, error) {
	encoded, err := proto.Marshal(t)
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(encoded), err
}

// ParseToken reads what FormatToken wrote, also after a terminal or a mail has folded it.
func ParseToken(text string) (*wire.Invitation, error) {
	if len(text) > maxTokenBytes {
		return nil, errors.New("the token is too long to be one of sched's")
	}
	text = strings.Join(strings.Fields(text), "")
	body, ok := strings.CutPrefix(text, tokenPrefix)
	if !ok {
		return nil, errors.New("this is not a token that this version of sched reads: tokens begin with " + tokenPrefix + ", and sched token create prints one")
	}
	t := &wire.Invitation{}
	encoded, err := base64.RawURLEncoding.DecodeString(body)
	if err != nil || proto.Unmarshal(encoded, t) != nil ||
		len(t.GetServers()) == 0 || len(t.GetPin()) != sha256.Size || len(t.GetSecret()) != secretBytes {
		return nil, errors.New("the token is damaged or cut short; copy it again")
	}
	return t, nil
}
