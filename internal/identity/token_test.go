package identity

import (
	"encoding/hex"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
)

func invitation() *wire.Invitation {
	return &wire.Invitation{Servers: []string{"a.example:7400", "[::1]:7400"}, Pin: Digest([]byte("ca")), Secret: NewSecret()}
}

func format(t testing.TB, i *wire.Invitation) string {
	t.Helper()
	text, err := FormatToken(i)
	must(t, err)
	return text
}

func TestTokenSurvivesFolding(t *testing.T) {
	want := invitation()
	text := format(t, want)
	for _, text := range []string{text, " " + text[:4] + "\n" + text[4:60] + "\r\n\t" + text[60:] + "\n"} {
		if got, err := ParseToken(text); err != nil || !proto.Equal(got, want) {
			t.Errorf("%q reads as %v (%v)", text, got, err)
		}
	}
}

func TestBadTokensAreRefusedWithoutBeingQuoted(t *testing.T) {
	good := format(t, invitation())
	edited := func(edit func(*wire.Invitation)) string {
		i := invitation()
		edit(i)
		return format(t, i)
	}
	bad := map[string]string{
		"":                                  "tokens begin with sched1_",
		"sched2_" + good[len(tokenPrefix):]: "this version",
		good + strings.Repeat("A", 4096):    "too long",
		good + "!":                          "damaged",
		edited(func(i *wire.Invitation) { i.Servers = nil }):         "damaged",
		edited(func(i *wire.Invitation) { i.Pin = i.Pin[1:] }):       "damaged",
		edited(func(i *wire.Invitation) { i.Secret = i.Secret[1:] }): "damaged",
	}
	for end := len(tokenPrefix); end < len(good); end++ {
		bad[good[:end]] = "cut short"
	}
	for text, want := range bad {
		_, err := ParseToken(text)
		if err == nil || !strings.Contains(err.Error(), want) || len(text) > 20 && strings.Contains(err.Error(), text[len(text)-12:]) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestTokenIDTellsSecretsApartAndHidesThem(t *testing.T) {
	secret := NewSecret()
	if id := TokenID(secret); id == TokenID(NewSecret()) || strings.Contains(hex.EncodeToString(secret), id) {
		t.Fatalf("the secret %x has the id %s", secret, id)
	}
}

func FuzzParseToken(f *testing.F) {
	good := format(f, invitation())
	for _, seed := range []string{good, good[:50], good[:30] + "\n" + good[30:], tokenPrefix, ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := ParseToken(text)
		if err != nil {
			return
		}
		if len(parsed.GetServers()) == 0 || len(parsed.GetPin()) != 32 || len(parsed.GetSecret()) != secretBytes {
			t.Fatalf("accepted %v", parsed)
		}
		if again, err := ParseToken(format(t, parsed)); err != nil || !proto.Equal(again, parsed) {
			t.Fatalf("%v came back as %v (%v)", parsed, again, err)
		}
	})
}
