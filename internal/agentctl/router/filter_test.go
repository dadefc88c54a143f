package router

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

// The tests with a real L3 agent have floating IPs and SNAT. These rules are for what they do not set up.
const saved = `*nat
:PREROUTING ACCEPT [0:0]
:forwards - [0:0]
-A PREROUTING -j forwards
-A forwards -d 192.0.2.9/32 -p tcp -m tcp --dport 2222 -m comment --comment "a \"port\" -j DROP" -j DNAT --to-destination 10.0.0.5:22
-A forwards -d 192.0.2.9/32 -p udp -m udp --dport 10:20 -j DNAT --to-destination 10.0.0.5:30-40/10
COMMIT
*mangle
:PREROUTING ACCEPT [0:0]
-A PREROUTING -i qg-+ -j MARK --set-xmark 0x4010000/0xffff0000
COMMIT
*filter
:FORWARD DROP [0:0]
-A FORWARD -o qr-scoped -m mark ! --mark 0x4000000/0xffff0000 -j DROP
-A FORWARD -m conntrack --ctstate DNAT -j ACCEPT
-A FORWARD -p icmp -m set --match-set friends src -j ACCEPT
-A FORWARD -p tcp -m multiport --dports 80,8000:8080 -j ACCEPT
COMMIT
`

func TestRules(t *testing.T) {
	for _, c := range []struct {
		protocol  string
		port      uint16
		out, want string
	}{
		{"tcp", 2222, "qr-1", "10.0.0.5 22 <nil>"},
		{"tcp", 8008, "qr-1", "192.0.2.9 8008 <nil>"},
		{"tcp", 81, "qr-1", "by the policy of FORWARD"},
		{"tcp", 80, "qr-scoped", "by this rule in table filter"},
		{"udp", 15, "qr-1", "not understood"},
		{"icmp", 0, "qr-1", "not understood"},
	} {
		p := Packet{Src: netip.MustParseAddr("203.0.113.1"), Dst: netip.MustParseAddr("192.0.2.9"), Protocol: c.protocol, DstPort: c.port}
		f := &filter{Crossing: &Crossing{Packet: p}, ns: &namespace{name: "qrouter-1"}, rules: parseRules(saved), in: "qg-1", out: c.out}
		err := f.run("PREROUTING", "raw", "mangle", "nat")
		if err == nil {
			err = f.run("FORWARD", "mangle", "filter")
		}
		if got := fmt.Sprint(f.Packet.Dst, f.Packet.DstPort, err); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
