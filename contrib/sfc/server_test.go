package sfc_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/contrib/sfc"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestMain(m *testing.M) {
	agentlab.Suite{
		Plugins: []cloudlab.Plugin{{
			Package: "networking_sfc", Subproject: "networking-sfc",
			Services: []string{"networking_sfc.services.flowclassifier.plugin.FlowClassifierPlugin", "sfc"},
		}},
		Settings:   "[sfc]\ndrivers = ovs\n[flowclassifier]\ndrivers = ovs\n[quotas]\nquota_port_pair_group = -1\nquota_port_chain = -1\n",
		Extensions: []extensions.Definition{sfc.New},
	}.Main(m)
}

// The destination lets in the first two. Chains take the first and the last.
const chainedPort, plainPort, closedPort = 80, 81, 79

// resource is any of the plugin's in the REST API.
type resource struct {
	ID                 string      `json:"id,omitzero"`
	Ingress            string      `json:"ingress,omitzero"`
	Egress             string      `json:"egress,omitzero"`
	FunctionParameters *parameters `json:"service_function_parameters,omitzero"`
	Pairs              []string    `json:"port_pairs,omitzero"`
	Groups             []string    `json:"port_pair_groups,omitzero"`
	Classifiers        []string    `json:"flow_classifiers,omitzero"`
	ChainParameters    *parameters `json:"chain_parameters,omitzero"`
	Protocol           string      `json:"protocol,omitzero"`
	PortMin            int         `json:"destination_port_range_min,omitzero"`
	PortMax            int         `json:"destination_port_range_max,omitzero"`
	Source             string      `json:"logical_source_port,omitzero"`
	Destination        string      `json:"logical_destination_port,omitzero"`
}

type parameters struct {
	Correlation string `json:"correlation,omitzero"`
	Symmetric   bool   `json:"symmetric,omitzero"`
}

// function passes on what one of its ports gets, by the other, as a router would. One that understands the
// chain's header counts the index down.
type function struct {
	pairID string
	mu     sync.Mutex
	passed [][]byte
}

func (f *function) saw(frame []byte) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return testlab.Find(f.passed, frame) != nil
}

type cloud struct {
	*cloudlab.Lab
	t                   *testing.T
	network             cloudlab.Network
	source, destination *cloudlab.Guest
	arrived             *cloudlab.Capture
	senderPort          uint16
}

func newCloud(t *testing.T) *cloud {
	c := &cloud{Lab: agentlab.Cloud(t), t: t}
	c.network = c.Controller.AddNetwork(cloudlab.Network{Type: "vxlan"}, "203.0.113.0/24")
	return c
}

func (c *cloud) addHost(firewall string) *agentlab.Compute {
	return agentlab.AddCompute(c.Lab, cloudlab.AgentConfig{Firewall: firewall, TunnelTypes: []string{"vxlan"}, Extensions: []string{"sfc"}, Extra: agentlab.QuickReconnect})
}

func (c *cloud) bootEnds(from, to *agentlab.Compute) {
	group := c.Controller.CreateSecurityGroup(cloudlab.SecurityGroup{}, cloudlab.Rule{Protocol: "tcp", PortMin: new(chainedPort), PortMax: new(plainPort)})
	port := cloudlab.Port{SecurityGroups: []string{group.ID}}
	c.source, c.destination = from.BootActive(c.network, port), to.BootActive(c.network, port)
	c.arrived = c.destination.Link().Capture()
}

func (c *cloud) create(kind string, r resource) string {
	c.t.Helper()
	return cloudlab.Create(c.Controller, "sfc/"+kind+"s", kind, r).ID
}

func (c *cloud) bootFunction(h *agentlab.Compute, understands string) *function {
	open := cloudlab.Port{PortSecurity: new(false)}
	in, out := h.BootActive(c.network, open), h.BootActive(c.network, open)
	f := &function{pairID: c.create("port_pair", resource{Ingress: in.PortID, Egress: out.PortID, FunctionParameters: &parameters{Correlation: understands}})}
	go f.relay(c.t, in, out, c.destination)
	go f.relay(c.t, out, in, c.source)
	return f
}

func (f *function) relay(t *testing.T, in, out, end *cloudlab.Guest) {
	from, to := in.Link().Socket(), out.Link().Socket()
	own, next, last := in.Endpoint().MAC, out.Endpoint().MAC, end.Endpoint().MAC
	for t.Context().Err() == nil {
		frame := make([]byte, 2000)
		n, err := from.Read(frame)
		if err != nil {
			return
		}
		frame = frame[:n]
		if !bytes.HasPrefix(frame, own[:]) {
			continue
		}
		f.mu.Lock()
		f.passed = append(f.passed, slices.Clone(frame))
		f.mu.Unlock()
		readdress(frame, last, next)
		_, _ = to.Write(frame) // The test misses the frame if this fails.
	}
}

// readdress does a function's work on a frame.
func readdress(frame []byte, to, from [6]byte) {
	const etherTypeAt, labelAt, nshIndexAt, nshFrameAt, etherTypeNSH = 12, 14, 21, 38, 0x894f
	addresses := slices.Concat(to[:], from[:])
	switch binary.BigEndian.Uint16(frame[etherTypeAt:]) {
	case uint16(layers.EthernetTypeMPLSUnicast):
		binary.BigEndian.PutUint32(frame[labelAt:], binary.BigEndian.Uint32(frame[labelAt:])-1<<12)
	case etherTypeNSH:
		frame[nshIndexAt]--
		copy(frame[nshFrameAt:], addresses)
	}
	copy(frame, addresses)
}

func (c *cloud) chain(p parameters, groups ...[]*function) (chainID string, groupIDs []string) {
	for _, group := range groups {
		groupIDs = append(groupIDs, c.create("port_pair_group", resource{Pairs: pairsOf(group...)}))
	}
	classifier := c.create("flow_classifier", resource{
		Protocol: "tcp", PortMin: closedPort, PortMax: chainedPort, Source: c.source.PortID, Destination: c.destination.PortID,
	})
	return c.create("port_chain", resource{Groups: groupIDs, Classifiers: []string{classifier}, ChainParameters: &p}), groupIDs
}

func pairsOf(functions ...*function) (ids []string) {
	for _, f := range functions {
		ids = append(ids, f.pairID)
	}
	return ids
}

// syn opens a new connection. The userspace datapath balances by TCP's ports, but not by UDP's.
func (c *cloud) syn(port uint16) []byte {
	c.senderPort++
	header := &layers.TCP{SrcPort: layers.TCPPort(20000 + c.senderPort), DstPort: layers.TCPPort(port), SYN: true, Window: 1024}
	return testlab.IPFrame(c.source.Endpoint(), c.destination.Endpoint(), layers.IPProtocolTCP, header)
}

// deliver returns the first packet of a connection that has reached the destination.
func (c *cloud) deliver(port uint16) []byte {
	c.t.Helper()
	return c.arrived.AwaitFrom(c.source, fmt.Sprint("a packet to port ", port), func() []byte { return c.syn(port) })
}

// awaitWay waits for a packet that arrives by way of all these functions.
func (c *cloud) awaitWay(through ...*function) (frame []byte) {
	c.t.Helper()
	testlab.Within(c.t, 2*testlab.Patience, "a packet to pass its functions", func() bool {
		frame = c.deliver(chainedPort)
		return !slices.ContainsFunc(through, func(f *function) bool { return !f.saw(frame) })
	})
	return frame
}

// expectBounds checks that the classifier and the destination's groups hold.
func (c *cloud) expectBounds(first *function) {
	c.t.Helper()
	refused := c.syn(closedPort)
	c.source.Link().Inject(refused)
	if first.saw(c.deliver(plainPort)) {
		c.t.Error("a packet that no classifier picks has entered the chain")
	}
	c.awaitWay(first)
	if c.arrived.Copies(refused) > 0 {
		c.t.Error("the chain has taken a packet past the destination's groups")
	}
}

func TestServerChains(t *testing.T) {
	c := newCloud(t)
	one, two := c.addHost("openvswitch"), c.addHost("openvswitch")
	one.StartOurs()
	two.StartOurs()
	for _, header := range []string{"mpls", "nsh"} {
		t.Log("with", header)
		c.bootEnds(one, two)
		// The first group has a function on each host. The second's understands the header.
		near, far, last := c.bootFunction(one, ""), c.bootFunction(two, ""), c.bootFunction(one, header)
		chain, groups := c.chain(parameters{Correlation: header, Symmetric: true}, []*function{near, far}, []*function{last})
		c.awaitWay(near, last)
		c.awaitWay(far, last)
		c.expectBounds(last)

		answers := c.source.Link().Capture()
		testlab.Eventually(t, "an answer to go back through the chain", func() bool {
			c.deliver(chainedPort)
			return slices.ContainsFunc(answers.Frames(), func(answer []byte) bool {
				header := testlab.Layer[*layers.TCP](answer)
				return header != nil && header.RST && last.saw(answer) && (near.saw(answer) || far.saw(answer))
			})
		})

		one.Ours.Kill()
		one.StartOurs()
		c.awaitWay(near, last)
		if added, deleted := one.Written(); added+deleted > 0 {
			t.Errorf("the restart added %d flows and deleted %d", added, deleted)
		}

		cloudlab.Update(c.Controller, "sfc/port_pair_groups/"+groups[0], "port_pair_group", resource{Pairs: pairsOf(far)})
		testlab.Eventually(t, "twenty connections in a row to take the function that is left", func() bool {
			for range 20 {
				if frame := c.deliver(chainedPort); !far.saw(frame) || !last.saw(frame) {
					return false
				}
			}
			return true
		})
		c.Controller.Delete("sfc/port_chains", chain)
		testlab.Eventually(t, "the chain to go", func() bool { return !last.saw(c.deliver(chainedPort)) })
	}
}

// The Python extension makes NSH frames without addresses for a function that does not understand them, which
// none of its own hosts can deliver. So with NSH both functions do.
func TestServerBesideThePythonExtension(t *testing.T) {
	testlab.NeedPlatform(t, testlab.OwnServer)
	c := newCloud(t)
	ours, python := c.addHost("openvswitch"), c.addHost("noop")
	ours.StartOurs()
	python.StartPython()()
	for header, understood := range map[string]string{"mpls": "", "nsh": "nsh"} {
		t.Log("with", header)
		c.bootEnds(ours, ours)
		theirs, last := c.bootFunction(python, understood), c.bootFunction(ours, understood)
		chain, _ := c.chain(parameters{Correlation: header}, []*function{theirs}, []*function{last})
		c.awaitWay(theirs, last)
		c.expectBounds(theirs)
		c.Controller.Delete("sfc/port_chains", chain)
	}
}
