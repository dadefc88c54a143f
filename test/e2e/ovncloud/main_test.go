// Package ovncloud_test runs ovnagent and ovnmonitor in a cloud of real parts: OVN, Neutron with its OVN driver,
// the Python agents, Keystone and Nova's two APIs.
package ovncloud_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// patience allows for a Python program to start on a busy machine.
const patience = 3 * time.Minute

func TestMain(m *testing.M) {
	agentlab.BecomeAgent()
	cloudlab.IsolateProgram()
	os.Exit(m.Run())
}

// cloud has one host and one network.
type cloud struct {
	*cloudlab.OVNHost
	t       *testing.T
	neutron *cloudlab.Controller
	network cloudlab.OVNNetwork
}

func newCloud(t *testing.T, serverSettings string) *cloud {
	t.Helper()
	if testing.Short() {
		t.Skip("this takes minutes")
	}
	testlab.NeedPlatform(t, testlab.OwnServer)
	c := &cloud{t: t}
	c.OVNHost, c.neutron = cloudlab.NewOVNHostWithNeutron(t, serverSettings)
	c.network.ID = c.neutron.AddNetwork(cloudlab.Network{Type: "geneve"}, "203.0.113.0/24").ID
	return c
}

// newGuest has Neutron make an instance's port. The guest is not plugged yet.
func (c *cloud) newGuest(instance string) *cloudlab.Guest {
	c.t.Helper()
	port := c.neutron.CreatePort(cloudlab.Port{NetworkID: c.network.ID, DeviceOwner: "compute:nova", DeviceID: instance, Host: c.Chassis.Name})
	g := c.NewGuest(c.neutron.GuestSpec(port))
	g.Run("ip", "route", "add", cloudlab.MetadataListen4, "dev", "eth0")
	return g
}

func (c *cloud) startAgent(settings string) *testlab.Process {
	agent := c.Agent(agentlab.Self(c.t, "ovnagent"), "[DEFAULT]\n"+settings)
	agent.Launch()
	return agent
}

// await waits for a value that contains want, and shows the last one if it gives up.
func (c *cloud) await(what, want string, get func() string) {
	c.t.Helper()
	testlab.Await(c.t, patience, fmt.Sprintf("%s to have %q", what, want), get, func(got string) bool { return strings.Contains(got, want) })
}

// request returns "STATUS BODY", or what went wrong.
func request(from *cloudlab.Node, method, url, body string) string {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	response, err := (&http.Transport{DialContext: from.DialContext, DisableKeepAlives: true}).RoundTrip(r)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(response.StatusCode, " ", string(text))
}

const metadataURL = "http://" + cloudlab.MetadataListen4

func (c *cloud) awaitMetadata(g *cloudlab.Guest, path, want string) {
	c.t.Helper()
	c.await(path, want, func() string { return request(g.Node, http.MethodGet, metadataURL+path, "") })
}
