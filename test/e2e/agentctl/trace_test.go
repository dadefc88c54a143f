package agentctl_test

import (
	"encoding/json"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

const tunnel = "l2agent-vxlan"

func at(g testlab.Endpoint, ip string) testlab.Endpoint { return g.At(netip.MustParseAddr(ip)) }

// traced is a trace, and the real frame that it stands for.
type traced struct {
	args, verdict string
	// The frame goes in by one interface, and is looked for at the other.
	in, out string
	frame   []byte
}

var tunnelSent = regexp.MustCompile(`tx pkts=\d+`)

// check holds the verdict to its wording, and the fate to that of the frame.
func (c traced) check(t *testing.T, h *agentlab.Host) {
	t.Helper()
	connections := h.Appctl("dpctl/dump-conntrack")
	out, errs, code := agentlab.Agentctl(h.Socket(), strings.Fields("trace --json --from "+c.args)...)
	var trace control.Trace
	if err := json.Unmarshal([]byte(out), &trace); err != nil {
		t.Errorf("%s: exit code %d: %s", c.args, code, errs)
		return
	}
	if !strings.HasPrefix(trace.Verdict, c.verdict) {
		t.Errorf("%s:\n got %s\nwant %s", c.args, trace.Verdict, c.verdict)
	}
	if slices.ContainsFunc(trace.Steps, func(s control.TraceStep) bool {
		return s.Reason == "" || s.State == control.Unchecked && s.Bridge != "br-guest"
	}) {
		t.Errorf("%s: a step has no reason, or its flow was not found:\n%s", c.args, out)
	}
	if now := h.Appctl("dpctl/dump-conntrack"); now != connections {
		t.Errorf("%s: the trace has made a connection: %s", c.args, now)
	}

	var arrived bool
	if c.out == tunnel {
		sent := func() string { return tunnelSent.FindString(h.Ofctl("dump-ports", "br-tun", tunnel)) }
		before := sent()
		h.Send(c.in, c.frame)
		arrived = sent() != before
	} else {
		arrived = h.Delivered(c.in, c.out, c.frame)
	}
	if arrived != (code == 0) || arrived != slices.Contains(trace.Outputs, c.out) || code != 0 && code != 4 {
		t.Errorf("%s: exit code %d, outputs %v and %q, but whether the frame reached %s is %t", c.args, code, trace.Outputs, trace.Verdict, c.out, arrived)
	}
	h.Appctl("dpctl/flush-conntrack")
}

func TestVerdictsAreThoseOfRealPackets(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	start(h)
	six1, six2 := at(web1, "2001:db8::b"), at(web2, "2001:db8::c")
	outsider, nobody, forger := testlab.NewEndpoint("", 99), testlab.NewEndpoint("", 77), web1
	forger.MAC[5] = 0x99
	for _, c := range []traced{
		{"web1 --to web2 --tcp 80", "delivered: to port web2 on web2; ingress rule http of group web allows tcp/80", "web1", "web2", testlab.TCP(web1, web2, 80)},
		{"203.0.113.11 --to 203.0.113.12 --udp 53", "delivered: to port web2 on web2; ingress rule dns", "web1", "web2", testlab.UDP(web1, web2, 53)},
		{"web2 --to web1 --udp 53", "dropped: no ingress rule of group web allows udp/53 from 203.0.113.12", "web2", "web1", testlab.UDP(web2, web1, 53)},
		{"web1 --to web2 --tcp 22", "dropped: no ingress rule of group web allows tcp/22", "web1", "web2", testlab.TCP(web1, web2, 22)},
		{"web1 --to db1 --tcp 5432", "delivered: to port db1 on db1; an ingress rule of group db (g-7) allows tcp/5432 for members of group web", "web1", "db1", testlab.TCP(web1, db1, 5432)},
		{"web1 --to db1 --tcp 5433", "dropped: no ingress rule of groups admin, db (g-7) allows tcp/5433", "web1", "db1", testlab.TCP(web1, db1, 5433)},
		{"web1 --to db1 --icmp", "delivered: to port db1 on db1; ingress rule ping of group admin", "web1", "db1", testlab.Ping(web1, db1)},
		{"web1 --to web2", "dropped: no ingress rule of group web allows icmp echo", "web1", "web2", testlab.Ping(web1, web2)},
		{"db1 --to web1 --tcp 80", "dropped: no egress rule of groups admin, db (g-7) allows tcp/80 to 203.0.113.11", "db1", "web1", testlab.TCP(db1, web1, 80)},
		{"web1 --to bare --tcp 80", "dropped: port bare has no security group", "web1", "bare", testlab.TCP(web1, bare, 80)},

		{"web1 --to web2 --tcp 80 --src-ip 203.0.113.99", "dropped: port security: 203.0.113.99 is not an address of port web1", "web1", "web2", testlab.TCP(at(web1, "203.0.113.99"), web2, 80)},
		{"web1 --to web2 --tcp 80 --src-mac " + forger.MAC.String(), "dropped: port security: fa:16:3e:00:00:99 is not a MAC address of port web1", "web1", "web2", testlab.TCP(forger, web2, 80)},

		{"web1 --to web2 --tcp 80 -6", "delivered: to port web2 on web2; ingress rule http6", "web1", "web2", testlab.TCP(six1, six2, 80)},
		{"web1 --to 2001:db8::c --icmp", "delivered: to port web2 on web2; ingress rule ping6", "web1", "web2", testlab.Ping(six1, six2)},
		{"web1 --to 2001:db8::c --udp 53", "dropped: no ingress rule of group web allows udp/53 from 2001:db8::b", "web1", "web2", testlab.UDP(six1, six2, 53)},

		{"stray --to web1 --tcp 80", "dropped: port stray is DOWN: ", "stray", "web1", testlab.TCP(stray, web1, 80)},
		{"web1 --to stray --tcp 80", "dropped: port stray is DOWN: ", "web1", "stray", testlab.TCP(web1, stray, 80)},
		{"alone --to 203.0.113.77 --tcp 80", "dropped: no port on this host has 203.0.113.77, and network island has no way", "alone", tunnel, testlab.TCP(alone, nobody, 80)},
		{"web1 --to 203.0.113.77 --tcp 80", "sent: over vxlan 5001 to host 198.51.100.2, but this host knows of no port that has 203.0.113.77", "web1", tunnel, testlab.TCP(web1, nobody, 80)},
		{"web1 --to gateway --tcp 80", "dropped: port web1 is on network app and port gateway on network lan", "web1", "gateway", testlab.TCP(web1, gateway, 80)},
		{"web1 --to 192.0.2.1 --via web2 --tcp 80", "sent: to its next hop, port web2", "web1", "web2", testlab.TCP(web1, at(web2, "192.0.2.1"), 80)},

		{"web1 --to 203.0.113.13 --tcp 22", "sent: over vxlan 5001 to host 198.51.100.2; egress rule out", "web1", tunnel, testlab.TCP(web1, web3, 22)},
		{"db1 --to 203.0.113.13 --tcp 80", "dropped: no egress rule", "db1", tunnel, testlab.TCP(db1, web3, 80)},
		{"gateway --to 203.0.113.99 --tcp 22", "sent: out of uplink, on VLAN 30 of physnet1", "gateway", "uplink", testlab.TCP(gateway, outsider, 22)},
		{"203.0.113.99 --to gateway --tcp 80", "delivered: to port gateway", "uplink", "gateway", testlab.Tagged(testlab.TCP(outsider, gateway, 80), 30)},
		{"203.0.113.99 --to gateway --tcp 22", "dropped: no ingress rule of group web allows tcp/22", "uplink", "gateway", testlab.Tagged(testlab.TCP(outsider, gateway, 22), 30)},

		{"web1 --to web2 --tcp 25", "dropped: by extension static_flows, in table 0 of br-int: priority=200,tcp,", "web1", "web2", testlab.TCP(web1, web2, 25)},
		{"web1 --to 203.0.113.13 --udp 5353", "dropped: by extension static_flows, in table 0 of br-tun", "web1", tunnel, testlab.UDP(web1, web3, 5353)},
		{"web2 --to web1 --tcp 80", "delivered: to port web1", "web2", "web1", testlab.TCP(web2, web1, 80)}, // through a meter
	} {
		c.check(t, h)
	}

	// The fate is that of the installed flows, whatever the network file says.
	for actions, verdict := range map[string]string{
		"drop":           "dropped: by a foreign flow with cookie 0xbeef, in table 0 of br-int",
		"resubmit(,210)": "dropped: no flow matches in table 210, where it is sent by a foreign flow",
		"output:db1":     "diverted: it leaves by db1",
		"controller":     "diverted: handed to a foreign flow",
	} {
		h.Ofctl("add-flow", "br-int", "cookie=0xbeef,priority=300,tcp,actions="+actions)
		traced{"web1 --to web2 --tcp 80", verdict, "web1", "web2", testlab.TCP(web1, web2, 80)}.check(t, h)
	}
}

// A trunk's ports are patch ports to a bridge of the guest's own.
func TestVerdictsForAPortBehindAPatch(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.Unplug("web2")
	h.Vsctl("add-br", "br-guest",
		"--", "add-port", "br-guest", "outer", "--", "set", "Interface", "outer", "type=patch", "options:peer=inner",
		"--", "add-port", "br-int", "inner", "--", "set", "Interface", "inner", "type=patch", "options:peer=outer", "external_ids:iface-id=web2")
	h.Plug("br-guest", "tap", "", "")
	start(h)
	traced{"web1 --to web2 --tcp 80", "delivered: to port web2 on inner", "web1", "tap", testlab.TCP(web1, web2, 80)}.check(t, h)
	traced{"web1 --to web2 --tcp 22", "dropped: no ingress rule", "web1", "tap", testlab.TCP(web1, web2, 22)}.check(t, h)
	traced{"web2 --to web1 --tcp 80", "delivered: to port web1", "tap", "web1", testlab.TCP(web2, web1, 80)}.check(t, h)
}

func TestVerdictsOfTheNoopFirewall(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.Configure(strings.Replace(settings, "= openvswitch", "= noop", 1))
	start(h)
	forger := web1
	forger.MAC[5] = 0x99
	traced{"web1 --to web2 --tcp 22", "delivered: to port web2", "web1", "web2", testlab.TCP(web1, web2, 22)}.check(t, h)
	traced{"web1 --to web2 --tcp 22 --src-mac " + forger.MAC.String(), "dropped: port security: fa:16:3e:00:00:99", "web1", "web2", testlab.TCP(forger, web2, 22)}.check(t, h)
}
