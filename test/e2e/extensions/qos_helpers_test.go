package extensions_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// qosRule is any of a policy's rules.
type qosRule struct {
	ID        string `json:"id,omitzero"`
	Direction string `json:"direction,omitzero"`
	MaxKbps   int    `json:"max_kbps,omitzero"`
	MinKbps   int    `json:"min_kbps,omitzero"`
	MaxKpps   int    `json:"max_kpps,omitzero"`
	DSCP      int    `json:"dscp_mark,omitzero"`
}

func (r qosRule) kind() string {
	switch {
	case r.MaxKbps > 0:
		return "bandwidth_limit_rule"
	case r.MinKbps > 0:
		return "minimum_bandwidth_rule"
	case r.MaxKpps > 0:
		return "packet_rate_limit_rule"
	}
	return "dscp_marking_rule"
}

type qosPolicy struct {
	ID   string `json:"id,omitzero"`
	Name string `json:"name"`
}

func qosNewPolicy(l *cloudlab.Lab, rules ...qosRule) qosPolicy {
	p := cloudlab.Create(l.Controller, "qos/policies", "policy", qosPolicy{Name: "test"})
	for _, r := range rules {
		p.add(l, r)
	}
	return p
}

// add returns the new rule's path.
func (p qosPolicy) add(l *cloudlab.Lab, r qosRule) string {
	path := "qos/policies/" + p.ID + "/" + r.kind() + "s"
	return path + "/" + qosSend(l, http.MethodPost, path, r).ID
}

func qosSend(l *cloudlab.Lab, method, path string, r qosRule) qosRule {
	var reply map[string]qosRule
	qosCheck(l.T(), l.Controller.Request(method, path, map[string]qosRule{r.kind(): r}, &reply))
	return reply[r.kind()]
}

func qosDetach(l *cloudlab.Lab, g *cloudlab.Guest) {
	qosCheck(l.T(), l.Controller.Request(http.MethodPut, "ports/"+g.PortID, map[string]map[string]*string{"port": {"qos_policy_id": nil}}, nil))
}

func qosCheck(t testlab.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// qosAwaitMark pings until the requests arrive with a mark, over IPv4 and, if the guests have it, IPv6.
func qosAwaitMark(t *testing.T, from, to *cloudlab.Guest, mark uint8) {
	t.Helper()
	capture := to.Link().Capture()
	for _, addr := range slices.DeleteFunc([]netip.Addr{to.IP, to.IP6}, func(a netip.Addr) bool { return !a.IsValid() }) {
		from.AwaitPing(addr)
		testlab.Eventually(t, fmt.Sprintf("DSCP %d on the way to %s", mark, addr), func() bool {
			capture.Reset()
			return from.Ping(addr) && len(capture.Matching(func(frame []byte) bool {
				packet := testlab.Decode(frame)
				switch ip := packet.NetworkLayer().(type) {
				case *layers.IPv4:
					return addr.Is4() && ip.TOS>>2 == mark
				case *layers.IPv6:
					return addr.Is6() && ip.TrafficClass>>2 == mark && packet.Layer(layers.LayerTypeICMPv6Echo) != nil
				}
				return false
			})) > 0
		})
	}
}

const qosWindow = 1500 * time.Millisecond

// qosTCPRate returns the kilobits a second that get through in qosWindow, counted from before the connection.
func qosTCPRate(t *testing.T, from, to *cloudlab.Guest) int {
	t.Helper()
	listener := to.Listen("tcp4", ":0")
	defer listener.Close()
	began := time.Now()
	ctx, cancel := context.WithTimeout(t.Context(), testlab.Patience)
	defer cancel()
	sender, err := from.DialContext(ctx, "tcp", netip.AddrPortFrom(to.IP, netip.MustParseAddrPort(listener.Addr().String()).Port()).String())
	qosCheck(t, err)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer sender.Close()
	qosCheck(t, sender.(*net.TCPConn).SetLinger(0)) // What is left unsent must not spill into the next measurement.
	receiver, err := listener.Accept()
	qosCheck(t, err)
	defer receiver.Close()
	sending.Go(func() {
		for data := make([]byte, 1<<14); ; {
			if _, err := sender.Write(data); err != nil {
				return
			}
		}
	})
	qosCheck(t, receiver.SetReadDeadline(began.Add(qosWindow)))
	total := 0
	for data := make([]byte, 1<<16); err == nil; {
		var n int
		n, err = receiver.Read(data)
		total += n
	}
	return total * 8 / int(time.Since(began).Milliseconds())
}

// qosAwaitRate measures until the rate reaches least, and returns it. A busy machine only slows traffic, so it just takes more tries.
func qosAwaitRate(t *testing.T, from, to *cloudlab.Guest, least int) (rate int) {
	t.Helper()
	testlab.Within(t, 2*testlab.Patience, fmt.Sprintf("%d kbit/s from %s to %s", least, from.Name, to.Name), func() bool {
		rate = qosTCPRate(t, from, to)
		t.Logf("%s to %s: %d kbit/s", from.Name, to.Name, rate)
		return rate >= least
	})
	return rate
}

// qosAwaitLimit allows for a burst of 80% of the rate. Past that, no machine is excused.
func qosAwaitLimit(t *testing.T, from, to *cloudlab.Guest, kbps int) {
	t.Helper()
	if rate := qosAwaitRate(t, from, to, kbps/2); rate > 2*kbps {
		t.Fatalf("%d kbit/s pass a limit of %d", rate, kbps)
	}
}

const qosOffered = 4000

// qosFlood sends qosOffered datagrams, paced so that no socket overflows, and returns how many arrived within how long.
func qosFlood(t *testing.T, from, to *cloudlab.Guest) (arrived int, took time.Duration) {
	t.Helper()
	defer to.ListenPacket("udp4", ":9").Close()
	capture := to.Link().Capture()
	sender := from.ListenPacket("udp4", ":0")
	const text = "flood"
	began := time.Now()
	for i := range qosOffered {
		_, err := sender.WriteTo([]byte(text), net.UDPAddrFromAddrPort(netip.AddrPortFrom(to.IP, 9)))
		qosCheck(t, err)
		if i%20 == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	from.AwaitPing(to.IP) // It follows the rest.
	return len(capture.Matching(func(frame []byte) bool { return strings.Contains(string(frame), text) })), time.Since(began)
}

// qosRows lists the host's QoS and Queue rows.
func (h *host) qosRows() []string {
	return slices.Sorted(slices.Values(strings.Fields(h.Switch.Vsctl("--bare", "--columns=_uuid", "list", "QoS", "--", "--columns=_uuid", "list", "Queue"))))
}

func (h *host) qosAwaitRows(t *testing.T, count int) {
	t.Helper()
	testlab.Eventually(t, fmt.Sprintf("%d QoS and Queue rows", count), func() bool { return len(h.qosRows()) == count })
}

func (h *host) qosMeters() string { return h.Switch.Ofctl("-OOpenFlow13", "dump-meters", "br-int") }

func (h *host) qosPolicing(g *cloudlab.Guest) string {
	return h.Switch.Vsctl("get", "Interface", g.Tap, "ingress_policing_rate")
}
