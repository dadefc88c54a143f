package ovncloud_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// How Neutron lists the Python agents of hv1.
const (
	metadataAgent = "OVN Metadata agent a7dc6e11-ec68-5dbe-8524-f0ebe596d985"
	neutronAgent  = "OVN Neutron agent 178fea69-71be-5d97-9749-1c3a5ed0e586"
)

// downTime makes a stopped agent show as dead in seconds.
const downTime = "agent_down_time = 4\n"

// awaitListed waits until the server lists just this agent beside ovn-controller, which must be alive.
func (c *cloud) awaitListed(agent string, alive bool) {
	c.t.Helper()
	c.await("Neutron's agents", fmt.Sprintf("[OVN Controller agent hv1 true %s %t]", agent, alive), func() string {
		var list []string
		for _, a := range c.neutron.Agents() {
			list = append(list, fmt.Sprint(a.Type, " ", a.ID, " ", a.Alive))
		}
		slices.Sort(list)
		return fmt.Sprint(list)
	})
}

// renewChassis has ovn-controller delete its rows and make them anew, as in a reboot.
func (c *cloud) renewChassis() {
	c.Chassis.Leave()
	c.Chassis.Controller.Start()
}

func TestNeutronSeesOneLiveAgentThroughTakeoverAndHandBack(t *testing.T) {
	c := newCloud(t, "[DEFAULT]\n"+downTime)
	const instance = "5e7fe700-0000-4000-8000-000000000001"
	g := c.newGuest(instance)
	g.Plug()
	nova := &httptest.Server{Listener: c.Listen("tcp", "127.0.0.1:0"), Config: &http.Server{Handler: http.HandlerFunc(nameInstance)}}
	nova.Start()
	t.Cleanup(nova.Close)
	settings := fmt.Sprintf("%snova_metadata_port = %d\n", downTime, nova.Listener.Addr().(*net.TCPAddr).Port)

	current := metadataAgent
	if testlab.Neutron(27).Present {
		current = neutronAgent
	}
	t.Log("a new host")
	c.serveAs(current, settings, g, instance)

	type peer struct{ program, listed string }
	peers := []peer{{"neutron-ovn-metadata-agent", metadataAgent}}
	if testlab.CurrentRelease.Present {
		peers = append(peers, peer{"neutron-ovn-agent", current})
	}
	for _, p := range peers {
		t.Log(p.program)
		// The server lists an agent of the round before until it restarts.
		c.renewChassis()
		c.neutron.Neutron.Kill()
		c.neutron.Resume()

		python := c.PythonAgent(p.program)
		runPython := func() {
			python.Launch()
			c.awaitListed(p.listed, true)
			testlab.Within(t, patience, "HAProxy to listen", c.network.Listens)
			python.Kill()
			c.awaitListed(p.listed, false)
		}
		runPython()
		c.serveAs(p.listed, settings, g, instance)
		runPython()
	}
}

func nameInstance(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, r.Header.Get("X-Instance-ID"))
}

// serveAs runs ovnagent before and after a reboot's effect on the chassis, and leaves it stopped.
func (c *cloud) serveAs(listed, settings string, g *cloudlab.Guest, instance string) {
	c.t.Helper()
	agent := c.startAgent(settings)
	c.awaitListed(listed, true)
	c.awaitMetadata(g, "/", "200 "+instance)

	agent.Stop()
	c.renewChassis()
	c.awaitListed(listed, false)
	agent.Launch()
	c.awaitListed(listed, true)
	c.awaitMetadata(g, "/", "200 "+instance)

	agent.Stop()
	c.awaitListed(listed, false)
	if c.network.Listens() {
		c.t.Fatal("something still holds the port")
	}
}
