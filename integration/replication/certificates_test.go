package replication

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sched/sched/integration/internal/rig"
)

func nodeCertificate(t *testing.T, agent *rig.Daemon) *x509.Certificate {
	var stored struct{ Certificate []byte }
	rig.Must(t, json.Unmarshal([]byte(read(filepath.Join(agent.Data, "identity.json"))), &stored))
	certificate, err := x509.ParseCertificate(stored.Certificate)
	rig.Must(t, err)
	return certificate
}

// age gives a stopped agent the certificate that it would hold with so much of its life left.
func age(t *testing.T, c *rig.Cluster, agent *rig.Daemon, left time.Duration) {
	var stored struct {
		Certificate []byte `json:"ca_certificate"`
		Key         []byte `json:"ca_key"`
	}
	rig.Must(t, json.Unmarshal([]byte(read(filepath.Join(c.Servers[0].Data, "server.json"))), &stored))
	ca, err := x509.ParseCertificate(stored.Certificate)
	rig.Must(t, err)
	key, err := x509.ParsePKCS8PrivateKey(stored.Key)
	rig.Must(t, err)
	old := nodeCertificate(t, agent)
	old.NotAfter = time.Now().Add(left)
	aged, err := x509.CreateCertificate(rand.Reader, old, ca, old.PublicKey, key)
	rig.Must(t, err)
	editJSON(t, filepath.Join(agent.Data, "identity.json"), func(fields map[string]any) { fields["certificate"] = aged })
}

func TestNodeCertificateRenews(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 2, 1)
	agent := c.Agents[0]
	withToken, withoutToken := agent.Args, []string{"agent", "--devices", "none", "--data", agent.Data}
	renews := func(args []string) {
		agent.Args = args
		agent.Start()
		rig.Eventually(t, "the certificate is renewed", func() bool { return time.Until(nodeCertificate(t, agent).NotAfter) > 360*24*time.Hour })
		c.Run("run", "--", "true")
	}

	agent.Stop()
	age(t, c, agent, time.Hour)
	renews(withoutToken)

	agent.Stop()
	age(t, c, agent, -time.Hour)
	agent.Launch()
	rig.Contains(t, agent.AwaitExit(), "certificate expired", "--join")
	renews(withToken)
}

// selfSigned writes a certificate for the host, and returns a client that trusts nothing else.
func selfSigned(t *testing.T, dir, host string) *http.Client {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Must(t, err)
	template := &x509.Certificate{DNSNames: []string{host}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	rig.Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	rig.Must(t, err)
	roots, text := x509.NewCertPool(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	roots.AppendCertsFromPEM(text)
	rig.Write(t, filepath.Join(dir, "api.pem"), string(text))
	rig.Write(t, filepath.Join(dir, "api.key"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: host}, DisableKeepAlives: true}}
}

func TestOperatorsOwnCertificate(t *testing.T) {
	t.Parallel()
	const host = "sched.example.org"
	c := rig.Start(t, 1, 1)
	first := selfSigned(t, c.Base, host)
	certificate, key := filepath.Join(c.Base, "api.pem"), filepath.Join(c.Base, "api.key")
	server := c.AddServer("--tls-cert", certificate, "--tls-key", key)
	whoAmI := func(curl *http.Client, token string) (string, error) {
		req, err := http.NewRequest(http.MethodPost, "https://"+server.Address()+"/sched.v1.Scheduler/WhoAmI", strings.NewReader("{}"))
		rig.Must(t, err)
		req.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token}}
		resp, err := curl.Do(req)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		answer, err := io.ReadAll(resp.Body)
		return string(answer), err
	}

	answer, err := whoAmI(first, c.Token())
	rig.Must(t, err)
	rig.Contains(t, answer, "ROLE_ADMIN")
	answer, err = whoAmI(first, "")
	rig.Must(t, err)
	rig.Contains(t, answer, "unauthenticated")
	c.Via(server).Run("run", "--", "true")

	renewed := selfSigned(t, c.Base, host)
	_, err = whoAmI(renewed, c.Token())
	rig.Must(t, err)
	if _, err := whoAmI(first, c.Token()); err == nil {
		t.Fatal("the old certificate is still served")
	}

	server.Stop()
	rig.Write(t, key, "no key")
	server.Launch()
	rig.Contains(t, server.AwaitExit(), "cannot use --tls-cert and --tls-key")
}
