package neutron_test

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	servicePort = 7000
	// firstPort is the first of the client's, as on Linux.
	firstPort = 32768
	// A round sends this many frames, in bursts that fit every queue on the way.
	roundFrames, burstFrames = 4000, 40
	rounds                   = 9
)

// BenchmarkForwarding sends datagrams between two guests of one host, under each agent in turn. Under emulation
// the clock counts instructions. "make bench-forwarding" runs it, and docs/reference/performance.md gives the method.
func BenchmarkForwarding(b *testing.B) {
	l := agentlab.Cloud(b)
	network := l.Controller.AddNetwork(cloudlab.Network{Type: "vlan"}, "203.0.113.0/24")
	groups := map[int]string{14: groupOf(l.Controller, 14), 1000: groupOf(l.Controller, 1000)}
	config := cloudlab.AgentConfig{Firewall: "openvswitch"}
	ours, python := agentlab.AddCompute(l, config), agentlab.AddCompute(l, config)
	ours.StartOurs()
	python.StartPython()()
	unfiltered := newCircuit(b, ours, network, cloudlab.Port{PortSecurity: new(false)})

	for _, rules := range []int{14, 1000} {
		port := cloudlab.Port{SecurityGroups: []string{groups[rules]}}
		us, them := newCircuit(b, ours, network, port), newCircuit(b, python, network, port)
		python.AwaitPythonRest()
		for _, load := range []struct {
			name       string
			sourcePort func(int) int
		}{{"packets on an open connection", func(int) int { return firstPort }}, {"new connections", func(n int) int { return firstPort + 1 + n }}} {
			times := timeInTurn(load.sourcePort, us, them, unfiltered)
			fmt.Printf("%d rules, %s: %v each, against %v: %.2f times the rate; with no filter %v\n",
				rules, load.name, times[0], times[1], float64(times[1])/float64(times[0]), times[2])
		}
		fmt.Printf("%d rules, a scan of %d ports: %v, against %v\n", rules, roundFrames, us.scan(), them.scan())
		fmt.Printf("%d rules, open connections after a rule is added: %v\n", rules, afterNewRule(l.Controller, groups[rules], us, them))
	}
}

// groupOf makes a group whose rules each have their own port, and every other one a prefix. Neutron adds two for egress.
func groupOf(c *cloudlab.Controller, count int) string {
	id := c.CreateSecurityGroup(cloudlab.SecurityGroup{}, cloudlab.Rule{Protocol: "icmp"}, cloudlab.Rule{Protocol: "udp", PortMin: new(servicePort), PortMax: new(servicePort)}).ID
	var rules []cloudlab.Rule
	for n := range count - 4 {
		rule := cloudlab.Rule{GroupID: id, Direction: "ingress", Protocol: []string{"tcp", "udp"}[n/2%2], PortMin: new(100 + 3*n), PortMax: new(100 + 3*n)}
		if n%2 == 0 {
			rule.RemotePrefix = fmt.Sprintf("198.18.%d.%d/30", n/64, n%64*4)
		}
		rules = append(rules, rule)
	}
	for batch := range slices.Chunk(rules, 100) {
		c.CreateRules(batch)
	}
	return id
}

// circuit is a client and a server on one host.
type circuit struct {
	b              *testing.B
	host           *agentlab.Compute
	client, server *cloudlab.Guest
	send           func(...[]byte)
	service        net.PacketConn
}

func newCircuit(b *testing.B, h *agentlab.Compute, network cloudlab.Network, port cloudlab.Port) *circuit {
	c := &circuit{b: b, host: h, client: h.Boot(network, port), server: h.Boot(network, port)}
	testlab.Within(b, 20*testlab.Patience, "the guests to be wired", func() bool {
		return h.Server.Port(c.client.PortID).Status == "ACTIVE" && h.Server.Port(c.server.PortID).Status == "ACTIVE"
	})
	c.client.AwaitPing(c.server.IP)
	c.send = c.client.Link().Sender()
	c.service = c.server.ListenPacket("udp", fmt.Sprint(":", servicePort))
	// Nothing may expire before it is counted.
	h.Switch.Vsctl("set", "Open_vSwitch", ".", "other_config:max-idle=600000")
	return c
}

func (c *circuit) frame(from, to int) []byte {
	return testlab.IPFrame(c.client.Endpoint(), c.server.Endpoint(), layers.IPProtocolUDP, &layers.UDP{SrcPort: layers.UDPPort(from), DstPort: layers.UDPPort(to)})
}

// receive fails unless that many datagrams arrive.
func (c *circuit) receive(count int) {
	testlab.Check(c.b, c.service.SetReadDeadline(time.Now().Add(testlab.Patience)))
	buffer := make([]byte, 100)
	for range count {
		_, err := c.service.(*net.UDPConn).Read(buffer)
		testlab.Check(c.b, err)
	}
}

// open leaves just one connection, from firstPort, which the server has answered.
func (c *circuit) open() {
	c.host.Switch.Appctl("dpctl/flush-conntrack")
	c.send(c.frame(firstPort, servicePort))
	c.receive(1)
	answers := c.client.ListenPacket("udp", fmt.Sprint(":", firstPort))
	_, err := c.service.WriteTo(nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(c.client.IP, firstPort)))
	testlab.Check(c.b, err)
	testlab.Check(c.b, answers.SetReadDeadline(time.Now().Add(testlab.Patience)))
	_, _, err = answers.ReadFrom(make([]byte, 100))
	testlab.Check(c.b, err)
	testlab.Check(c.b, answers.Close())
}

// round returns the time for each frame, in the median burst.
func (c *circuit) round(sourcePort func(int) int) time.Duration {
	var frames [][]byte
	for n := range roundFrames {
		frames = append(frames, c.frame(sourcePort(n), servicePort))
	}
	var times []time.Duration
	for burst := range slices.Chunk(frames, burstFrames) {
		began := time.Now()
		c.send(burst...)
		c.receive(len(burst))
		times = append(times, time.Since(began)/burstFrames)
	}
	return median(times)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func timeInTurn(sourcePort func(int) int, circuits ...*circuit) (medians []time.Duration) {
	times := make([][]time.Duration, len(circuits))
	for range rounds {
		for i, c := range circuits {
			c.host.Settle()
			c.open()
			times[i] = append(times[i], c.round(sourcePort))
		}
	}
	for _, samples := range times {
		medians = append(medians, median(samples))
	}
	return medians
}

// cacheLoad is what traffic asks of ovs-vswitchd.
type cacheLoad struct{ flows, upcalls int }

func (l cacheLoad) String() string {
	return fmt.Sprintf("%d datapath flows and %d upcalls", l.flows, l.upcalls)
}

var missed = regexp.MustCompile(`missed:(\d+)`)

func (c *circuit) loadOf(traffic func()) cacheLoad {
	upcalls := func() int {
		n, err := strconv.Atoi(missed.FindStringSubmatch(c.host.Switch.Appctl("dpctl/show"))[1])
		testlab.Check(c.b, err)
		return n
	}
	before := upcalls()
	traffic()
	return cacheLoad{upcalls: upcalls() - before, flows: testlab.CountLines(c.host.Switch.Appctl("dpctl/dump-flows"), "eth_type(0x0800)", "proto=17")}
}

// scan waits after each probe for an allowed datagram, so that no upcall is made only because a flow is yet to be installed.
func (c *circuit) scan() cacheLoad {
	c.host.Settle()
	allowed := c.frame(firstPort, servicePort)
	return c.loadOf(func() {
		for port := 1; port <= roundFrames; port++ {
			c.send(c.frame(40000, port), allowed)
			c.receive(1)
		}
	})
}

// afterNewRule counts from before the change, while a thousand connections go on sending.
func afterNewRule(server *cloudlab.Controller, group string, us, them *circuit) string {
	const connections, newPort = 1000, servicePort + 1
	pass := func() {
		for n := range connections {
			for _, c := range []*circuit{us, them} {
				c.send(c.frame(firstPort+1+n, servicePort))
			}
		}
	}
	for _, c := range []*circuit{us, them} {
		c.host.Settle()
		c.round(func(n int) int { return firstPort + 1 + n%connections })
	}
	var ours, theirs cacheLoad
	ours = us.loadOf(func() {
		theirs = them.loadOf(func() {
			server.CreateRule(cloudlab.Rule{GroupID: group, Protocol: "udp", PortMin: new(newPort), PortMax: new(newPort)})
			for _, c := range []*circuit{us, them} {
				testlab.Within(c.b, 20*testlab.Patience, "the rule", func() bool {
					pass()
					return len(c.host.Flows("br-int", fmt.Sprint("udp,tp_dst=", newPort))) > 0
				})
			}
			them.host.AwaitPythonRest()
			pass()
		})
	})
	return fmt.Sprintf("%v, against %v", ours, theirs)
}
