package taas_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/contrib/taas"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestMain(m *testing.M) {
	const driver = "TAAS:neutron_taas.services.taas.service_drivers.taas_rpc.TaasRpcDriver:default"
	agentlab.Suite{
		Plugins: []cloudlab.Plugin{{
			Package: "neutron_taas",
			Models:  []string{"neutron_taas.db.taas_db", "neutron_taas.db.tap_mirror_db"}, Services: []string{"taas", "tapmirror"},
		}},
		Settings:   "[service_providers]\nservice_provider = TAAS:" + driver + "\n[quotas]\nquota_tap_service = -1\nquota_tap_flow = -1\n",
		Extensions: []extensions.Definition{taas.New},
	}.Main(m)
}

const openPort, closedPort = 80, 22

// tap is a tap service, flow or mirror in the REST API.
type tap struct {
	ID         string            `json:"id,omitzero"`
	Status     string            `json:"status,omitzero"`
	PortID     string            `json:"port_id,omitzero"`
	ServiceID  string            `json:"tap_service_id,omitzero"`
	SourcePort string            `json:"source_port,omitzero"`
	Direction  string            `json:"direction,omitzero"`
	Directions map[string]uint32 `json:"directions,omitzero"`
	Remote     string            `json:"remote_ip,omitzero"`
	MirrorType string            `json:"mirror_type,omitzero"`
}

type cloud struct {
	*cloudlab.Lab
	t       *testing.T
	network cloudlab.Network
	web     cloudlab.Port
}

func newCloud(t *testing.T) *cloud {
	c := &cloud{Lab: agentlab.Cloud(t), t: t}
	c.network = c.Controller.AddNetwork(cloudlab.Network{}, "203.0.113.0/24")
	group := c.Controller.CreateSecurityGroup(cloudlab.SecurityGroup{}, cloudlab.Rule{Protocol: "udp", PortMin: new(openPort), PortMax: new(openPort)})
	c.web = cloudlab.Port{SecurityGroups: []string{group.ID}}
	return c
}

func (c *cloud) addHost(firewall string, l2pop bool) *agentlab.Compute {
	return agentlab.AddCompute(c.Lab, cloudlab.AgentConfig{
		Firewall: firewall, TunnelTypes: []string{"vxlan"}, L2Population: l2pop, Extensions: []string{"taas"}, Extra: agentlab.QuickReconnect,
	})
}

// boot starts a guest that takes datagrams. Otherwise its errors, which quote them, would pass for copies.
func (c *cloud) boot(h *agentlab.Compute) *cloudlab.Guest {
	g := h.BootActive(c.network, c.web)
	g.ListenPacket("udp", fmt.Sprint(":", openPort))
	return g
}

func (c *cloud) post(kind string, t tap) tap {
	c.t.Helper()
	return cloudlab.Create(c.Controller, "taas/"+kind+"s", kind, t)
}

func (c *cloud) create(kind string, t tap) tap {
	c.t.Helper()
	t = c.post(kind, t)
	cloudlab.Await(c.Controller, "taas/"+kind+"s/"+t.ID, kind, "the "+kind+" to be ACTIVE", func(t tap) bool { return t.Status == "ACTIVE" })
	return t
}

func (c *cloud) remove(kind string, t tap) {
	c.t.Helper()
	c.Controller.Delete("taas/"+kind+"s", t.ID)
	cloudlab.Await(c.Controller, "taas/"+kind+"s", kind+"s", "the "+kind+" to go", func(all []tap) bool {
		return !slices.ContainsFunc(all, func(other tap) bool { return other.ID == t.ID })
	})
}

func datagram(from, to *cloudlab.Guest, port uint16) func() []byte {
	return func() []byte { return testlab.UDP(from.Endpoint(), to.Endpoint(), port) }
}

// watch is a port with a tap, its neighbour, and where the copies arrive.
type watch struct {
	t              *testing.T
	watched, other *cloudlab.Guest
	copies         *cloudlab.Capture
}

// expectCopies checks both directions: each datagram arrives and is copied once, and the watched port's groups hold.
func (w watch) expectCopies() {
	w.t.Helper()
	atWatched, atOther := w.watched.Link().Capture(), w.other.Link().Capture()
	w.copies.AwaitFrom(w.watched, "a copy of what the port sends", datagram(w.watched, w.other, openPort))
	w.copies.AwaitFrom(w.other, "a copy of what the port gets", datagram(w.other, w.watched, openPort))
	sent, got, refused := datagram(w.watched, w.other, openPort)(), datagram(w.other, w.watched, openPort)(), datagram(w.other, w.watched, closedPort)()
	w.watched.Link().Inject(sent)
	w.other.Link().Inject(refused, got)
	testlab.Eventually(w.t, "both datagrams and their copies", func() bool {
		return atOther.Copies(sent) > 0 && atWatched.Copies(got) > 0 && w.copies.Copies(sent) > 0 && w.copies.Copies(got) > 0
	})
	w.copies.AwaitFrom(w.other, "a later copy", datagram(w.other, w.watched, openPort))
	if w.copies.Copies(sent) != 1 || w.copies.Copies(got) != 1 {
		w.t.Errorf("there are %d copies of what the port sent, and %d of what it got", w.copies.Copies(sent), w.copies.Copies(got))
	}
	if atWatched.Copies(refused)+w.copies.Copies(refused) > 0 {
		w.t.Error("a datagram that the port's groups refuse has reached it, or has been copied")
	}
}

// expectNoCopies waits until a datagram arrives and has no copy, though a later one has arrived too.
func (w watch) expectNoCopies() {
	w.t.Helper()
	atOther := w.other.Link().Capture()
	testlab.Eventually(w.t, "the copies to stop", func() bool {
		got := atOther.AwaitFrom(w.watched, "a datagram", datagram(w.watched, w.other, openPort))
		atOther.AwaitFrom(w.watched, "a later one", datagram(w.watched, w.other, openPort))
		return w.copies.Copies(got) == 0
	})
}

func TestServerTapFlows(t *testing.T) {
	c := newCloud(t)
	here, there := c.addHost("openvswitch", true), c.addHost("openvswitch", true)
	here.StartOurs()
	there.StartOurs()
	watched, other := c.boot(here), c.boot(here)
	// The hosts share no network, and the service ports' groups let nothing in.
	near := here.BootActive(c.network, cloudlab.Port{})
	far := there.BootActive(c.Controller.AddNetwork(cloudlab.Network{}, "203.0.113.0/24"), cloudlab.Port{})
	var watches []watch
	var services, flows []tap
	for _, g := range []*cloudlab.Guest{near, far} {
		services = append(services, c.create("tap_service", tap{PortID: g.PortID}))
		flows = append(flows, c.create("tap_flow", tap{ServiceID: services[len(services)-1].ID, SourcePort: watched.PortID, Direction: "BOTH"}))
		watches = append(watches, watch{t, watched, other, g.Link().Capture()})
	}
	expectAll := func() {
		t.Helper()
		for _, w := range watches {
			w.expectCopies()
		}
	}
	expectAll()

	for _, h := range []*agentlab.Compute{here, there} {
		h.Ours.Kill()
		h.StartOurs()
		expectAll()
		if added, deleted := h.Written(); added+deleted > 0 {
			t.Errorf("the restart of %s added %d flows and deleted %d", h.Name, added, deleted)
		}
	}
	here.RestartSwitch()
	expectAll()

	c.remove("tap_flow", flows[0])
	watches[0].expectNoCopies()
	watches[1].expectCopies()
	c.remove("tap_service", services[0])

	// No agent hears the cast for this deletion.
	here.Ours.Kill()
	c.Controller.Delete("taas/tap_flows", flows[1].ID)
	here.StartOurs()
	watches[1].expectNoCopies()

	// The broker keeps the cast that creates this flow. A later one, which stays, shows that it has been handled.
	here.Ours.Kill()
	c.remove("tap_flow", c.post("tap_flow", tap{ServiceID: services[1].ID, SourcePort: watched.PortID, Direction: "BOTH"}))
	here.StartOurs()
	c.create("tap_flow", tap{ServiceID: services[1].ID, SourcePort: near.PortID, Direction: "BOTH"})
	watches[1].expectNoCopies()
}

func TestServerTapMirrors(t *testing.T) {
	c := newCloud(t)
	h, collector := c.addHost("openvswitch", false), c.AddHost()
	h.StartOurs()
	watched, other := c.boot(h), c.boot(h)
	h.AwaitPing(collector.TunnelIP)
	for kind, protocol := range map[string]layers.EthernetType{"gre": layers.EthernetTypeTransparentEthernetBridging, "erspanv1": layers.EthernetTypeERSPAN} {
		mirror := c.post("tap_mirror", tap{PortID: watched.PortID, MirrorType: kind, Remote: collector.TunnelIP.String(), Directions: map[string]uint32{"IN": 101, "OUT": 102}})
		w := watch{t, watched, other, h.Link(cloudlab.Underlay).Capture()}
		w.expectCopies()
		h.Ours.Kill()
		h.StartOurs()
		w.expectCopies()

		for sender, want := range map[*cloudlab.Guest]uint32{other: 101, watched: 102} {
			receiver := map[*cloudlab.Guest]*cloudlab.Guest{other: watched, watched: other}[sender]
			frame := w.copies.AwaitFrom(sender, "a copy", datagram(sender, receiver, openPort))
			gre := testlab.Layer[*layers.GRE](frame)
			key := gre.Key
			if protocol == layers.EthernetTypeERSPAN {
				key = uint32(binary.BigEndian.Uint16(gre.Payload[2:]) & 0x3ff)
			}
			if gre.Protocol != protocol || key != want || !bytes.Contains(frame, collector.TunnelIP.AsSlice()) {
				t.Errorf("a %s copy has protocol %v and key %d, not %d: %x", kind, gre.Protocol, key, want, frame)
			}
		}
		c.remove("tap_mirror", mirror)
		w.expectNoCopies()
	}
}

// The server cannot tell a mirror again, so only the broker can make up for an agent's absence.
func TestServerTapMirrorsWhileAway(t *testing.T) {
	testlab.NeedPlatform(t, testlab.OwnServer)
	c := newCloud(t)
	h, collector := c.addHost("openvswitch", false), c.AddHost()
	h.StartOurs()
	watched, other := c.boot(h), c.boot(h)
	h.AwaitPing(collector.TunnelIP)
	wanted := tap{PortID: watched.PortID, MirrorType: "gre", Remote: collector.TunnelIP.String(), Directions: map[string]uint32{"IN": 101, "OUT": 102}}
	w := watch{t, watched, other, h.Link(cloudlab.Underlay).Capture()}

	h.Ours.Stop()
	mirror := c.post("tap_mirror", wanted)
	h.StartOurs()
	w.expectCopies()
	h.Ours.Kill()
	c.remove("tap_mirror", mirror)
	h.StartOurs()
	w.expectNoCopies()

	// A restart of the broker takes the exchange away, unless that is durable.
	mirror = c.post("tap_mirror", wanted)
	w.expectCopies()
	h.Ours.Kill()
	for _, broker := range c.Controller.Brokers {
		broker.Stop()
	}
	c.Controller.Resume()
	c.remove("tap_mirror", mirror)
	h.Ours.Launch()
	w.expectNoCopies()
	if stopped := h.Logged(mirror.ID, "were stopped") > 0; stopped == testlab.QuorumQueues.Present {
		t.Errorf("the mirror is named as stopped for a loss: %t", stopped)
	}
}

// The Python extension turns the groups of a watched port off, so its host has none.
func TestServerBesideThePythonExtension(t *testing.T) {
	testlab.NeedPlatform(t, testlab.OwnServer)
	c := newCloud(t)
	ours, python := c.addHost("openvswitch", false), c.addHost("noop", false)
	ours.StartOurs()
	python.StartPython()()
	watched, other, ourService := c.boot(ours), c.boot(ours), ours.BootActive(c.network, cloudlab.Port{})
	theirs, theirService := c.boot(python), python.BootActive(c.Controller.AddNetwork(cloudlab.Network{}, "203.0.113.0/24"), cloudlab.Port{})

	// The tapmirror plugin takes every other status that the Python extension casts, so the test sets this one.
	service := c.post("tap_service", tap{PortID: theirService.PortID})
	c.Controller.SQL("UPDATE tap_services SET status = 'ACTIVE' WHERE id = '" + service.ID + "'")
	c.create("tap_flow", tap{ServiceID: service.ID, SourcePort: watched.PortID, Direction: "BOTH"})
	toPython := watch{t, watched, other, theirService.Link().Capture()}
	toPython.expectCopies()

	c.post("tap_flow", tap{ServiceID: c.create("tap_service", tap{PortID: ourService.PortID}).ID, SourcePort: theirs.PortID, Direction: "OUT"})
	fromPython := ourService.Link().Capture()
	testlab.Eventually(t, "the Python host to learn the way", func() bool {
		fromPython.AwaitFrom(theirs, "a flooded copy from the Python host", datagram(theirs, other, openPort))
		return strings.Contains(python.Switch.Flows("br-tun", "table=30"), "hard_timeout")
	})
	fromPython.AwaitFrom(theirs, "a direct one", datagram(theirs, other, openPort))

	// Our agent takes over the Python extension's bridge and links, and the server tells it of its service.
	python.StopPython()
	python.StartOurs()
	toPython.expectCopies()
}
