package nova_test

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	// openPort is the one TCP and UDP port that the instance's group allows.
	openPort = 80
	shutPort = 22

	limitKbps = 400
	burstKb   = 80
)

// send sends datagrams from the peer to a port of the instance, and returns how many arrived.
func (c *cloud) send(port uint16, count, size int) int {
	const mark = "datagram"
	payload := append([]byte(mark), make([]byte, size)...)
	arrived, sender := c.vm.Link().Capture(), c.peer.ListenPacket("udp4", ":0")
	for range count {
		_, err := sender.WriteTo(payload, net.UDPAddrFromAddrPort(netip.AddrPortFrom(c.vm.IP, port)))
		testlab.Check(c.t, err)
	}
	c.peer.AwaitPing(c.vm.IP) // It follows the rest.
	return len(arrived.Matching(func(frame []byte) bool { return bytes.Contains(frame, []byte(mark)) }))
}

// assertServed checks that the instance is reached, and only as its group allows.
func (c *cloud) assertServed(t *testing.T) {
	t.Helper()
	c.server.AwaitStatus(c.vm.PortID, "ACTIVE")
	c.peer.AwaitPing(c.vm.IP)
	if c.send(shutPort, 1, 0) > 0 {
		t.Error("a datagram went past the instance's group")
	}
	testlab.Eventually(t, "a datagram that the group allows", func() bool { return c.send(openPort, 1, 0) > 0 })
}

// connect opens a TCP connection to the instance, and returns a check that it still carries data both ways.
func (c *cloud) connect(t *testing.T) (assertOpen func()) {
	address := netip.AddrPortFrom(c.vm.IP, openPort).String()
	listener := c.vm.Listen("tcp4", address)
	defer listener.Close()
	outer, err := c.peer.Dial("tcp4", address)
	testlab.Check(t, err)
	inner, err := listener.Accept()
	testlab.Check(t, err)
	t.Cleanup(func() {
		_ = outer.Close()
		_ = inner.Close()
	})
	return func() {
		t.Helper()
		for _, way := range [][2]net.Conn{{outer, inner}, {inner, outer}} {
			_, err := way[0].Write([]byte{1})
			testlab.Check(t, err)
			testlab.Check(t, way[1].SetReadDeadline(time.Now().Add(testlab.Patience)))
			_, err = io.ReadFull(way[1], make([]byte, 1))
			testlab.Check(t, err)
		}
	}
}

type qosPolicy struct {
	ID   string `json:"id,omitzero"`
	Name string `json:"name"`
}

type limitRule struct {
	ID        string `json:"id,omitzero"`
	Direction string `json:"direction"`
	Kbps      int    `json:"max_kbps"`
	BurstKb   int    `json:"max_burst_kbps"`
}

// addLimit gives the instance's policy an ingress limit, and returns what removes it.
func (c *cloud) addLimit() (remove func()) {
	var body struct {
		Rule limitRule `json:"bandwidth_limit_rule"`
	}
	body.Rule = limitRule{Direction: "ingress", Kbps: limitKbps, BurstKb: burstKb}
	rules := "qos/policies/" + c.policy + "/bandwidth_limit_rules"
	testlab.Check(c.t, c.server.Request(http.MethodPost, rules, body, &body))
	return func() { c.server.Delete(rules, body.Rule.ID) }
}

// flood sends two seconds' worth of the limit at once, and reports whether more arrived than the limit allows.
// A busy machine can only make that false. Right after another flood, none may arrive.
func (c *cloud) flood() (arrived int, exceeded bool) {
	const size = 1000
	// With no flow in the kernel's cache, the flood would wait for the switch while the ping behind it passes.
	testlab.Eventually(c.t, "a first datagram", func() bool { return c.send(openPort, 1, 0) > 0 })
	began := time.Now()
	arrived = c.send(openPort, 2*limitKbps/8, size)
	return arrived, float64(arrived*size*8/1000) > 1.1*(burstKb+limitKbps*time.Since(began).Seconds())
}

func (c *cloud) floodPasses() bool {
	_, exceeded := c.flood()
	return exceeded
}

// assertLimited waits for our agent's means on the platform, and then judges by packets.
func (c *cloud) assertLimited(t *testing.T) {
	t.Helper()
	h := c.vm.home
	testlab.Eventually(t, "the switch to have the limit", func() bool {
		if testlab.KernelDatapath.Present {
			return strings.Contains(h.Run("tc", "class", "show", "dev", c.vm.tapName()), "ceil 400Kbit")
		}
		return strings.Contains(h.Switch.Ofctl("-OOpenFlow13", "dump-flows", "br-int"), "meter:")
	})
	h.Settle()
	if arrived, exceeded := c.flood(); arrived == 0 || exceeded {
		t.Errorf("%d datagrams arrived, which is none or too many", arrived)
	}
}

// assertAsPlugged waits until the limit has gone, and the port is as os-vif left it.
func (c *cloud) assertAsPlugged(t *testing.T) {
	t.Helper()
	var rows []string
	if hasOSVIFRow {
		rows = []string{"linux-noop"}
	}
	h := c.vm.home
	testlab.Eventually(t, "the port to have os-vif's QoS row and the host no other", func() bool {
		return slices.Equal(h.qosTypes(), rows) && h.qosType(c.vm) == strings.Join(rows, "")
	})
	testlab.Eventually(t, "a flood to pass", c.floodPasses)
}

// allow returns a rule for the open port.
func allow(protocol string) cloudlab.Rule {
	return cloudlab.Rule{Protocol: protocol, PortMin: new(openPort), PortMax: new(openPort)}
}
