// Package ovncloud_test runs ovnagent and ovnmonitor in a cloud of real parts: OVN, Neutron with its OVN driver,
// the Python agents, Keystone and Nova's two APIs.
package ovncloud_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/agent/ovn"
	"github.com/l2agent/l2agent/extensions/ovn/metadata"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/ovnmonitor"
	"github.com/l2agent/l2agent/internal/testlab/lab"
	"github.com/l2agent/l2agent/internal/testlab/ovnrig"
	"github.com/l2agent/l2agent/internal/testlab/ovstest"
	"github.com/l2agent/l2agent/internal/testlab/platform"
	"github.com/l2agent/l2agent/internal/testlab/rig"
)

// patience allows for a Python program to start on a busy machine.
const patience = 3 * time.Minute

func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case "ovnagent":
		ovn.Main(metadata.New)
	case "ovnmonitor":
		daemon.Main(ovnmonitor.Program())
	}
	ovnrig.GoPrivate()
	os.Exit(m.Run())
}

// cloud has one host and one network.
type cloud struct {
	*ovnrig.Host
	t       *testing.T
	neutron *lab.Controller
	network ovnrig.Network
}

func newCloud(t *testing.T, serverSettings string) *cloud {
	t.Helper()
	if testing.Short() {
		t.Skip("this takes minutes")
	}
	platform.Need(t, platform.OwnServer)
	c := &cloud{t: t}
	c.Host, c.neutron = ovnrig.NewWithNeutron(t, serverSettings)
	c.network.ID = c.neutron.AddNetwork(lab.Network{Type: "geneve"}, "203.0.113.0/24").ID
	return c
}

// newGuest has Neutron make an instance's port. The guest is not plugged yet.
func (c *cloud) newGuest(instance string) *lab.Guest {
	c.t.Helper()
	port := c.neutron.CreatePort(lab.Port{NetworkID: c.network.ID, DeviceOwner: "compute:nova", DeviceID: instance, Host: c.Chassis.Name})
	g := c.NewGuest(c.neutron.GuestSpec(port))
	g.Run("ip", "route", "add", ovnrig.Listen4, "dev", "eth0")
	return g
}

func (c *cloud) startAgent(settings string) *ovstest.Process {
	agent := c.Agent(rig.Self(c.t, "ovnagent"), "[DEFAULT]\n"+settings)
	agent.Launch()
	return agent
}

// await waits for a value that contains want, and shows the last one if it gives up.
func (c *cloud) await(what, want string, get func() string) {
	c.t.Helper()
	var got string
	defer func() {
		if !strings.Contains(got, want) {
			c.t.Logf("%s: got %q, want %q", what, got, want)
		}
	}()
	ovstest.Within(c.t, patience, what, func() bool {
		got = get()
		return strings.Contains(got, want)
	})
}

// request returns "STATUS BODY", or what went wrong.
func request(from *lab.Node, method, url, body string) string {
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

const metadataURL = "http://" + ovnrig.Listen4

func (c *cloud) awaitMetadata(g *lab.Guest, path, want string) {
	c.t.Helper()
	c.await(path, want, func() string { return request(g.Node, http.MethodGet, metadataURL+path, "") })
}
