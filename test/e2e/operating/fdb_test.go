package operating_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// card stands for a network card, in the suite's private network namespace.
type card struct {
	t    *testing.T
	name string
}

func newCard(t *testing.T, name string) card {
	testlab.NeedRoot(t)
	testlab.Need(t, "ip", "bridge")
	c := card{t, name}
	c.create()
	t.Cleanup(c.remove)
	return c
}

func (c card) run(program string, args ...string) string {
	c.t.Helper()
	return testlab.Run(c.t, exec.Command(testlab.Program(program), args...))
}

func (c card) create() {
	c.run("ip", "link", "add", "name", c.name, "type", "veth", "peer", "name", c.name+"p")
}
func (c card) remove() { c.run("ip", "link", "delete", "dev", c.name) }

// entries lists the unicast ones.
func (c card) entries() (lines []string) {
	for line := range strings.Lines(c.run("bridge", "fdb", "show", "dev", c.name)) {
		if !strings.HasPrefix(line, "33:33:") && !strings.HasPrefix(line, "01:") {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	slices.Sort(lines)
	return lines
}

func (c card) await(what string, guests ...testlab.Endpoint) {
	c.t.Helper()
	var want []string
	for _, g := range guests {
		want = append(want, fmt.Sprint(g.MAC, " self permanent"))
	}
	slices.Sort(want)
	testlab.Await(c.t, testlab.Patience, what, c.entries, func(got []string) bool { return slices.Equal(got, want) })
}

const guest = "device_owner: 'compute:nova'"

// newFDBHost has the networks one and two on physnet1, and other on physnet2.
func newFDBHost(t *testing.T, mappings, ports string) *agentlab.Host {
	h := newHost(t, "bridge_mappings = physnet1:br-one, physnet2:br-other\n[agent]\nextensions = fdb\n[FDB]\nshared_physical_device_mappings = "+mappings)
	h.Write("network.yaml", `networks:
  - {id: one, network_type: vlan, physical_network: physnet1, segmentation_id: 1}
  - {id: two, network_type: vlan, physical_network: physnet1, segmentation_id: 2}
  - {id: other, network_type: flat, physical_network: physnet2}
ports:
`+ports)
	for _, bridge := range []string{"br-int", "br-one", "br-other"} {
		h.AddBridge(bridge)
	}
	h.Plug("br-one", "uplink1", "", "")
	h.Plug("br-other", "uplink2", "", "")
	return h
}

func TestFDBFollowsThePorts(t *testing.T) {
	t.Parallel()
	first, second := newCard(t, "first"), newCard(t, "second")
	twin, byHand, stranger := testlab.NewEndpoint("twin", 3), testlab.NewEndpoint("byhand", 4), testlab.NewEndpoint("stranger", 5)
	twin.MAC = a.MAC
	h := newFDBHost(t, "physnet1:first, physnet1:second", a.On("one", guest)+b.On("one", guest)+twin.On("two", guest)+byHand.On("one", guest))
	first.run("bridge", "fdb", "add", stranger.MAC.String(), "dev", "first")
	h.PlugGuests(a, b, twin)
	dryRun(t, h, 0, "ports: 3 of 3")
	second.await("a dry run to add nothing")

	h.Start()
	first.await("the guests' entries", a, b, stranger)
	first.run("bridge", "fdb", "add", byHand.MAC.String(), "dev", "first")
	h.PlugGuests(byHand)
	second.await("a new guest's entry", a, b, byHand)

	h.Agent.Kill()
	h.Unplug(b.Name)
	h.Start()
	second.await("the entry of a port that left meanwhile to go", a, byHand)
	h.Unplug(twin.Name)
	h.Unplug(byHand.Name)
	second.await("a shared entry to stay", a)
	first.await("others' entries to stay", a, byHand, stranger)

	second.remove()
	dryRun(t, h, 3, "PROBLEM*second*no such device")
	h.Control().AwaitProblem("second", "no such device")
	second.create()
	second.await("a new device to get its entries", a)
	h.Control().AwaitReady()
	h.Unplug(a.Name)
	first.await("the entry to go with its last port", byHand, stranger)
}

func TestFDBAgreesWithNeutronAndTakesItsEntriesOver(t *testing.T) {
	t.Parallel()
	testlab.Need(t, cloudlab.PythonAgent)
	theirs, ours := newCard(t, "theirs"), newCard(t, "ours")
	type details struct {
		ID              string `json:"port_id"`
		MAC             string `json:"mac_address"`
		Owner           string `json:"device_owner"`
		PhysicalNetwork string `json:"physical_network"`
	}
	var all []details
	var guests []testlab.Endpoint
	var ports string
	add := func(owner, network, physicalNetwork string) {
		g := testlab.NewEndpoint(fmt.Sprint("g", len(guests)), byte(len(guests)+1))
		guests = append(guests, g)
		all = append(all, details{g.Name, g.MAC.String(), owner, physicalNetwork})
		ports += g.On(network, "device_owner: '"+owner+"'")
	}
	for _, owner := range []string{"compute:az1", "network:dhcp", "network:router_interface", "network:router_interface_distributed", "network:router_gateway", "Octavia"} {
		add(owner, "one", "physnet1")
	}
	add("compute:nova", "other", "physnet2")
	input, err := json.Marshal(all)
	testlab.Check(t, err)
	testlab.Run(t, exec.Command("/usr/bin/python3", "-I", "testdata/fdb.py", "physnet1:theirs", string(input)))
	theirs.await("Neutron's entries", guests[:4]...)

	h := newFDBHost(t, "physnet1:theirs, physnet1:ours", ports)
	h.PlugGuests(guests...)
	h.Start()
	ours.await("the same entries", guests[:4]...)
	h.Unplug(guests[0].Name)
	theirs.await("Neutron's entry to go with its port", guests[1:4]...)
}
