package neutron_test

import (
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// mailServer is a guest whose tcp/25 is opened and shut, to see whether its host hears changes. Its tcp/80 stays open.
type mailServer struct {
	*firewallHost
	group     string
	mail, web connection
}

// newMailServer boots the server on one host and its client on another, which may be the same.
func newMailServer(h, clientHost *host) *mailServer {
	c := h.Server
	network := c.AddNetwork(cloudlab.Network{}, prefix)
	group := c.CreateSecurityGroup(cloudlab.SecurityGroup{}, allowTCP(80, cloudlab.Rule{}), cloudlab.Rule{Protocol: "icmp"}).ID
	server := over4(h.BootActive(network, cloudlab.Port{SecurityGroups: []string{group}}))
	client := over4(clientHost.BootActive(network, cloudlab.Port{}))
	m := &mailServer{&firewallHost{host: h}, group, connection{client, server, tcpPort(25)}, connection{client, server, tcpPort(80)}}
	m.mail.serve()
	m.web.serve()
	return m
}

// open adds the rule for tcp/25, and returns its id.
func (m *mailServer) open() string {
	return m.Server.CreateRule(allowTCP(25, cloudlab.Rule{GroupID: m.group})).ID
}

// shut deletes the rule once it is in force, and checks that its push is enough to stop the traffic.
func (m *mailServer) shut(t *testing.T, rule string) {
	t.Helper()
	m.mail.establish(t)
	resyncs := m.Logged("resyncing")
	m.revoke(t, m.mail, m.web, func() {
		m.Server.Delete("security-group-rules", rule)
		deleted := time.Now()
		var tried time.Time
		testlab.Eventually(t, "tcp/25 to shut", func() bool {
			tried = time.Now()
			return !attemptAll(t, m.mail)[0]
		})
		t.Logf("the first connection to fail began %s after the server's answer", tried.Sub(deleted))
	})
	if m.Logged("resyncing") > resyncs {
		t.Errorf("the agent needed a resync:\n%s", m.Ours.Tail(10))
	}
}

// awaitReadiness waits until /readyz gives this verdict.
func (h *host) awaitReadiness(t *testing.T, ready bool) {
	t.Helper()
	want := http.StatusServiceUnavailable
	if ready {
		want = http.StatusOK
	}
	testlab.Within(t, 2*testlab.Patience, "/readyz to answer "+http.StatusText(want), func() bool {
		status, _ := testlab.Get(t, "unix", filepath.Join(h.Dir, control.SocketName), "/readyz")
		return status == want
	})
}
