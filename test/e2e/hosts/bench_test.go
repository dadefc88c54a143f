package hosts_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// BenchmarkUnplug removes a port, and plugs it in again, while another network has few connections and then many.
func BenchmarkUnplug(b *testing.B) {
	c := newCloud(b, 1, cloudlab.AgentConfig{Firewall: "openvswitch"})
	h := c.hosts[0]
	if testlab.KernelDatapath.Present {
		h.Run("sysctl", "net.netfilter.nf_conntrack_udp_timeout=3600")
	}
	c.filter(openPort)
	g, busy := c.add(network{kind: "vxlan", segment: 1}, 0, 0).guests[0], c.add(network{kind: "vxlan", segment: 2}, 0, 0)
	c.publish()
	for _, connections := range []int{36, 10000} {
		c.openConnections(busy, connections)
		b.Run(fmt.Sprint("connections=", connections), func(b *testing.B) {
			removals := func() int { return testlab.CountLines(h.agent.Log(), "port removed") }
			var removing time.Duration
			cpu := h.switchCPU(b)
			for b.Loop() {
				before, began := removals(), time.Now()
				g.Unplug()
				testlab.Eventually(b, "the port to go", func() bool { return removals() > before })
				removing += time.Since(began)
				g.Plug()
				h.control.AwaitActive(g.PortID)
			}
			b.ReportMetric(removing.Seconds()*1000/float64(b.N), "removal-ms/op")
			b.ReportMetric((h.switchCPU(b)-cpu).Seconds()*1000/float64(b.N), "switch-ms/op")
		})
	}
}

// openConnections has the network's first guest send to its second from that many ports.
func (c *cloud) openConnections(n *network, count int) {
	const burst = 100
	from, to := n.guests[0], n.guests[1]
	send := from.Link().Sender()
	for port := 1; port <= count; port++ {
		frame := testlab.IPFrame(from.addr, to.addr, layers.IPProtocolUDP, &layers.UDP{SrcPort: layers.UDPPort(port), DstPort: openPort})
		send(frame)
		if port%burst == 0 || port == count {
			to.heard.Await("a burst to arrive", func(got []byte) bool { return string(got) == string(frame) })
			to.heard.Reset()
		}
	}
	if got := strings.Count(from.host.Switch.Appctl("dpctl/dump-conntrack"), "udp,"); got < count {
		c.t.Fatalf("only %d of %d connections are tracked", got, count)
	}
}

// switchCPU returns the processor time of the switch's main thread, which does all but the forwarding.
func (h *host) switchCPU(b *testing.B) (cpu time.Duration) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", h.Switch.Vswitchd.PID()))
	testlab.Check(b, err)
	_, err = fmt.Sscan(string(text), &cpu)
	testlab.Check(b, err)
	return cpu
}
