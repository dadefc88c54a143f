package dnsforwarder_test

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/extensions/datagram"
	"github.com/l2agent/l2agent/extensions/dnsforwarder"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

const queryHeader, answerHeader, truncatedHeader = "id\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00", "id\x81\x00\x00\x01\x00\x00\x00\x00\x00\x00", "id\x83"

// startResolver answers with the question in capitals, after an answer to another query. It ignores "slow".
func startResolver(t *testing.T) string {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	testlab.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		buffer := make([]byte, 2000)
		for {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			question := strings.ToUpper(string(buffer[len(queryHeader):n]))
			switch question {
			case "SLOW":
				continue
			case "LARGE":
				question = strings.Repeat(question, 400)
			}
			_, _ = conn.WriteTo([]byte("xx"+answerHeader[2:]+"other"), from)
			_, _ = conn.WriteTo([]byte(answerHeader+question), from)
		}
	}()
	return conn.LocalAddr().String()
}

func TestQueriesAreAnswered(t *testing.T) {
	h := agenttest.Start(t, agenttest.Options{Config: "[securitygroup]\nfirewall_driver = openvswitch\n[DNS_FORWARDER]\n" +
		"client_dns_server_ports = 192.0.2.53:53, [2001:db8::53]:53\n" +
		"upstream_dns_server_ports = 127.0.0.1:" + testlab.FreePort(t) + ", " + startResolver(t)}, dnsforwarder.New)
	a, b := h.Plug(agenttest.Port{ID: "a"}), h.Plug(agenttest.Port{ID: "b", Fields: "port_security_enabled: false"})
	query := func(from, to, question string) datagram.Datagram {
		return datagram.Datagram{
			FromMAC: a.MAC, ToMAC: resource.MAC{2, 0, 0, 0, 0, 9}, Payload: []byte(queryHeader + question),
			From: netip.MustParseAddrPort(from), To: netip.MustParseAddrPort(to),
		}
	}
	ask := func(q datagram.Datagram) []byte {
		t.Helper()
		fate := h.Send(a, q.Frame())
		frame := fate.At(a)
		if frame == nil {
			frame = h.Receive(a)
		}
		answer, _ := datagram.Parse(frame)
		if answer.From != q.To || answer.To != q.From || answer.FromMAC != q.ToMAC || answer.ToMAC != a.MAC || fate.At(b) != nil {
			t.Errorf("the answer is %+v, and the neighbour heard the query: %t", answer, fate.At(b) != nil)
		}
		return answer.Payload
	}

	v4 := netip.AddrPortFrom(a.IP, 4000).String()
	h.Send(a, query(v4, "192.0.2.53:53", "slow").Frame())
	for from, to := range map[string]string{v4: "192.0.2.53:53", "[2001:db8::1]:4000": "[2001:db8::53]:53"} {
		if got := ask(query(from, to, "name")); !slices.Equal(got, []byte(answerHeader+"NAME")) {
			t.Errorf("from %s, the answer is %q", to, got)
		}
	}
	if got := ask(query(v4, "192.0.2.53:53", "large")); !bytes.HasPrefix(got, []byte(truncatedHeader)) {
		t.Errorf("an answer over the MTU is %.20q", got)
	}
	h.Send(b, agenttest.ARP(b, a.IP)).ExpectDelivered(a)
	h.CheckConformance()
}
