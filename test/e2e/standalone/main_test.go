// Package standalone_test runs the whole agent, from YAML, on one real switch with the dummy datapath.
// It needs no root. A name such as R2 or P3 refers to the list in docs/design/testing.md.
package standalone_test

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

func TestMain(m *testing.M) {
	agentlab.BecomeAgent(probeNamed("first"), probeNamed("second"), signerNamed("one", 1), signerNamed("two", 2))
	m.Run()
}

var a1, a2, b1, b2 = testlab.NewEndpoint("a1", 1), testlab.NewEndpoint("a2", 2), testlab.NewEndpoint("b1", 3), testlab.NewEndpoint("b2", 4)

const (
	twoLocal = "networks:\n  - {id: a, network_type: local}\n  - {id: b, network_type: local}\nports:\n"

	mappings  = "[ovs]\nbridge_mappings = physnet1:br-phys1, physnet2:br-provider-xy\n"
	providers = "networks:\n" +
		"  - {id: a, network_type: vlan, physical_network: physnet1, segmentation_id: 210}\n" +
		"  - {id: b, network_type: flat, physical_network: physnet2}\nports:\n"
)

// fourPorts puts a1 and a2 on network a, and b1 and b2 on b.
var fourPorts = a1.On("a") + a2.On("a") + b1.On("b") + b2.On("b")

// outsider is a machine on a provider network.
var outsider = testlab.NewEndpoint("outsider", 99)

type host struct {
	*agentlab.Host
	agentclient.Client
	t *testing.T
}

// newHost prepares a host whose agent is not started yet.
func newHost(t *testing.T, config, network string) host {
	t.Helper()
	t.Parallel()
	h := agentlab.NewHost(t, agentlab.Self(t, agentlab.AgentName))
	h.Configure(config)
	h.Write("network.yaml", network)
	return host{h, h.Control(), t}
}

// wire starts the agent if need be, plugs guests in and waits until they are wired.
func (h host) wire(guests ...testlab.Endpoint) host {
	h.t.Helper()
	h.Start()
	h.PlugGuests(guests...)
	for _, g := range guests {
		h.AwaitActive(g.Name)
	}
	return h
}

// loseSource leaves the next start with a bad network file, and with no saved state to stand in for it.
func (h host) loseSource() {
	h.Write("network.yaml", "networks: [\n")
	testlab.Check(h.t, os.RemoveAll(h.Path("saved-state")))
}

// addUplinks makes the bridges of mappings as an operator would, each with an uplink.
func (h host) addUplinks() host {
	for bridge, uplink := range map[string]string{"br-phys1": "up1", "br-provider-xy": "up2"} {
		h.Vsctl("add-br", bridge)
		h.Plug(bridge, uplink, "", "")
	}
	return h
}

func (h host) check(ok bool, format string, args ...any) {
	h.t.Helper()
	if !ok {
		h.t.Fatalf(format, args...)
	}
}

func (h host) expectReach(from, to testlab.Endpoint) {
	h.t.Helper()
	h.check(h.Reaches(from, to) && h.Reaches(to, from), "%s and %s cannot talk", from.Name, to.Name)
}

// expectCut tries unicast and broadcast, each way.
func (h host) expectCut(x, y testlab.Endpoint) {
	h.t.Helper()
	for _, pair := range [][2]testlab.Endpoint{{x, y}, {y, x}} {
		from, to := pair[0], pair[1]
		h.check(!h.Reaches(from, to) && !h.Delivered(from.Name, to.Name, testlab.ARP(from, to.IP)), "%s reaches %s", from.Name, to.Name)
	}
}

// expectUplink checks both directions between a guest and an uplink, on which its network has this VLAN id.
func (h host) expectUplink(g testlab.Endpoint, uplink string, vlan int) {
	h.t.Helper()
	out := testlab.TCP(g, outsider, 80)
	h.Send(g.Name, out)
	seen := testlab.Find(h.Received(uplink), out)
	h.check(seen != nil && testlab.VLANOf(seen) == vlan, "%s's frame is on %s as %x, want VLAN %d", g.Name, uplink, seen, vlan)
	in := testlab.TCP(outsider, g, 80)
	if vlan != 0 {
		h.Send(uplink, testlab.Tagged(in, vlan))
	} else {
		h.Send(uplink, in)
	}
	h.check(bytes.Equal(testlab.Find(h.Received(g.Name), in), in), "a frame from %s does not reach %s untagged", uplink, g.Name)
}

// flood sends the frames, over and over, until count have gone in. A dummy port drops what it has no room
// for, so each batch is waited for; otherwise much of the flood, and the next frame sent, would be lost there.
func (h host) flood(port string, count int, frames ...[]byte) {
	h.t.Helper()
	const batch = 50
	taken := func() (n int) {
		_, counters, _ := strings.Cut(h.Appctl("dpctl/show", "-s"), ": "+port+" ")
		_, counters, _ = strings.Cut(counters, "RX packets:")
		_, err := fmt.Sscan(counters, &n)
		h.check(err == nil, "no counter for %s: %v", port, err)
		return n
	}
	before, args := taken(), []string{"netdev-dummy/receive", port}
	for i := range batch {
		args = append(args, fmt.Sprintf("%x", frames[i%len(frames)]))
	}
	for sent := batch; sent <= count; sent += batch {
		h.Appctl(args...)
		testlab.Eventually(h.t, "the switch to take a batch", func() bool { return taken() >= before+sent })
	}
}

func (h host) tag(port string) int {
	n, _ := strconv.Atoi(h.Vsctl("get", "Port", port, "tag"))
	return n
}

func (h host) awaitDead(port string) {
	h.t.Helper()
	testlab.Eventually(h.t, port+" to be on the dead VLAN", func() bool { return h.tag(port) == 4095 })
	h.Vsctl("set", "Open_vSwitch", ".", "external_ids:applied="+port) // Returns once the switch has caught up.
}

func (h host) awaitFlows(want int, bridge string, parts ...string) {
	h.t.Helper()
	testlab.Eventually(h.t, fmt.Sprintf("%d flow(s) on %s with %q", want, bridge, parts), func() bool {
		dump, err := h.TryOfctl("--no-names", "dump-flows", bridge)
		return err == nil && testlab.CountLines(dump, parts...) == want
	})
}

func (h host) expectWritten(added, deleted uint64) {
	h.t.Helper()
	a, d := h.Written()
	h.check(a == added && d == deleted, "the agent added %d and deleted %d flows, want %d and %d", a, d, added, deleted)
}

// agentctl runs the program's commands in this process.
func (h host) agentctl(args ...string) (stdout, stderr string, code int) {
	return agentlab.Agentctl(h.Socket(), args...)
}
