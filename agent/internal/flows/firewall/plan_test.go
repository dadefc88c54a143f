package firewall

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

func TestGolden(t *testing.T) {
	checkGolden(t, "testdata/host.flows", Options{PermittedEthertypes: []uint16{0x4008}})
	checkGolden(t, "testdata/hybrid.flows", Options{Hybrid: true})
}

func checkGolden(t *testing.T, path string, opts Options) {
	c := newCloud()
	ssh, ping, high := from("admin", tcpIn(22)), anyIn, tcpIn(8000)
	ping.Protocol, ping.ICMPType, ping.RemoteAddressGroupID = protoICMP, resource.OptionalByte{Value: 8, Set: true}, "office"
	high.PortMax, high.RemotePrefix = 8002, netip.MustParsePrefix("198.51.100.0/24")
	ssh.ID, ping.ID, high.ID = "ssh", "ping", "high"
	c.setGroup("web", ssh, ping, high, anyOut)
	c.setGroup("stateless-dns", udpIn(53, true))
	c.setMembers("admin", end4(20), end6(20))
	c.addresses["office"] = []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")}
	web := guest(1, "web")
	web.AllowedAddressPairs = []resource.AddressPair{pair(macOf(100), end4(100).ip)}

	d := New(opts, c)
	w := wanted{}
	w.set(pipeline.Update{Flows: d.Base()})
	for _, p := range []pipeline.Port{web, guest(2, "stateless-dns"), unfiltered(3)} {
		w.setPort(d, p)
	}
	w.set(d.Shared()...)
	var sections []string
	for s, flows := range w {
		title := strings.TrimSpace(fmt.Sprint("# ", s.Kind, " ", s.ID, " ", s.Part))
		sections = append(sections, title+"\n"+strings.Join(slices.Compact(slices.Sorted(slices.Values(flows))), "\n")+"\n")
	}
	got := strings.Join(slices.Sorted(slices.Values(sections)), "\n")
	if os.Getenv("UPDATE") != "" {
		if err := os.WriteFile(path, []byte(got), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("the flows have changed; if that is meant, run with UPDATE=1:\n%s", diff)
	}
}

func prefixRules(n int) []rule {
	rules := make([]rule, n)
	for i := range rules {
		rules[i] = tcpIn(uint16(8000 + i))
		rules[i].RemotePrefix = netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, byte(i), 0}), 24)
	}
	return rules
}

func TestFlowCounts(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	equal := func(what string, got, want int) {
		t.Helper()
		if got != want {
			t.Errorf("%s: %d flows, want %d", what, got, want)
		}
	}
	var ports []pipeline.Port
	var members []end
	for n := 1; n <= 2001; n++ {
		p := guest(n, "default")
		p.FixedIPs = p.FixedIPs[:1]
		ports, members = append(ports, p), append(members, end4(n))
	}
	defaults := []rule{anyOut, anyOut6, from("default", anyIn), from("default", anyIn6)}
	base := h.written()

	h.setGroup("default", append(prefixRules(10), defaults...)...)
	h.setMembers("default", members[:200]...)
	equal("200 ports, members of a group of 14 rules", base+h.wire(ports[:200]...), 3626)

	h.apply(h.setGroup("default", append(prefixRules(996), defaults...)...))
	h.apply(h.setMembers("default", members[:400]...))
	h.wire(ports[200:400]...)
	equal("400 ports, members of a group of 1,000 rules", len(strings.Split(h.dump(), "\n")), 9984)

	rules := append(prefixRules(997), defaults...)
	equal("one more rule with a prefix", h.apply(h.setGroup("default", rules...)), 3)
	rules = append(rules, tcpIn(443))
	equal("one more rule for any peer", h.apply(h.setGroup("default", rules...)), 3)
	rules = append(rules, from("default", tcpIn(22)))
	equal("one more rule for a known remote group", h.apply(h.setGroup("default", rules...)), 3)

	h.apply(h.setMembers("default", members[:2000]...))
	equal("one more member of 2,000", h.apply(h.setMembers("default", members...)), 2)
	equal("one member fewer", h.apply(h.setMembers("default", members[1:]...)), 2)
	equal("one more port, and its network's list", h.wire(ports[400]), 15+1)
}

// colliding returns two groups whose members would get the same conjunction id.
func colliding() (string, string) {
	seen := map[conjunction]string{}
	for i := 0; ; i++ {
		id := fmt.Sprint("g", i)
		c := conjunction(remoteKey{id: id}.name())
		if other, ok := seen[c]; ok {
			return other, id
		}
		seen[c] = id
	}
}

// S2, with ids that depend on the order of arrival.
func TestRestart(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	red, blue := colliding()
	h.setMembers(red, end4(20))
	h.setMembers(blue, end4(21))
	h.setGroup("one", from(red, tcpIn(80)))
	h.setGroup("two", from(blue, tcpIn(80)))
	h.setGroup("three", from(blue, tcpIn(22)), from(red, tcpIn(22)))
	ports := []pipeline.Port{guest(1, "one"), guest(2, "two"), guest(3, "three")}
	for _, p := range ports {
		p.AllowedAddressPairs = []resource.AddressPair{pair(macOf(100), end4(100).ip)}
		h.wire(p)
	}
	open := h.connect(end4(20), end4(1), 80)
	check := func(when string) {
		h.alive(when, open)
		h.passes(when+": blue to its port", h.open(end4(21), end4(2), protoTCP, 80))
		h.blocked(when+": blue to red's port", h.open(end4(21), end4(1), protoTCP, 80))
		h.blocked(when+": red to blue's port", h.open(end4(20), end4(2), protoTCP, 80))
	}

	h.stop()
	h.start()
	reversed := h.sortedPorts()
	slices.Reverse(reversed)
	h.wire(reversed...)
	check("after a restart")
	h.sync()
	if n := h.written(); n != 0 {
		t.Errorf("an unchanged restart wrote %d flows", n)
	}

	// Blue alone must not take red's id while red's flows are still there.
	h.stop()
	h.start()
	h.wire(h.ports["port2"])
	check("with port1 yet to be heard of")
	h.sync()
	h.blocked("a port that did not come back", open.reply())
}

// The Python agent replaces the entry flows port by port, and then deletes our cookies in any order.
func TestHandBack(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setMembers("peers", end4(2), end4(20))
	h.setGroup("web", from("peers", tcpIn(80)))
	h.setGroup("client", anyOut)
	h.wire(guest(1, "web"), guest(2, "client"), unfiltered(3))

	var tables []flow.Table
	for table := range flow.MaxTable {
		tables = append(tables, table)
	}
	cookies := map[string]bool{}
	for _, f := range h.bridge.Installed(tables...) {
		key := fmt.Sprintf("cookie=%#x/-1", uint64(f.Cookie))
		cookies[key] = cookies[key] || pipeline.SweptByNeutron(pipeline.Integration, f.Table)
	}
	for key, swept := range cookies {
		if !swept {
			t.Errorf("the Python agent would never remove %s", key)
		}
	}
	h.stop()

	// Port 2 is the Python agent's, with its way out by table 73 and then NORMAL.
	for _, text := range []string{
		"table=60,priority=100,in_port=2,actions=set_field:2->reg5,set_field:1->reg6,resubmit(,73)",
		"table=60,priority=3,actions=NORMAL",
		"table=73,priority=80,reg5=2,actions=NORMAL",
		"table=73,priority=100,reg6=1,dl_dst=" + macOf(2).String() + ",actions=output:2",
	} {
		h.sw.Ofctl("add-flow", "br-int", "cookie=0x99,"+text)
	}
	h.connect(end4(2), end4(1), 80)
	port1 := fmt.Sprintf("cookie=%#x/-1", uint64(cookie.For(owner.ID, pipeline.PortScope("port1"))))
	delete(cookies, port1)
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(cookies))) {
		for _, src := range []end{end4(2), end4(20)} {
			h.blocked("a closed port, before "+key+" goes", h.open(src, end4(1), protoTCP, 22))
		}
		h.sw.Ofctl("del-flows", "br-int", key)
	}
}

// The Python agent writes a port's entry flows, and those that end connections, before its rules.
func TestHandBackOfHalfWrittenPort(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	h.setGroup("web", tcpIn(80), rule{Direction: resource.Egress, Protocol: protoTCP, PortMin: 443, PortMax: 443})
	h.wire(guest(1, "web"))
	in, out := h.connect(end4(20), end4(1), 80), h.connect(end4(1), end4(20), 443)
	h.stop()
	const end = "ct_state=+est,ip,reg5=1,actions=ct(commit,zone=1,exec(set_field:1->ct_mark))"
	for _, text := range []string{
		"table=60,priority=100,in_port=1,actions=set_field:1->reg5,set_field:1->reg6,resubmit(,71)",
		"table=60,priority=90,dl_vlan=1,dl_dst=" + macOf(1).String() + ",actions=set_field:1->reg5,set_field:1->reg6,pop_vlan,resubmit(,81)",
		"table=71,priority=65,ip,reg5=1,actions=ct(table=72,zone=1)",
		"table=81,priority=90,ct_state=-trk,ip,reg5=1,actions=ct(table=82,zone=1)",
		"table=82,priority=40," + end,
		"table=72,priority=40," + end,
	} {
		h.sw.Ofctl("add-flow", "br-int", "cookie=0x99,"+text)
		h.alive("inbound, after "+text, in)
		h.alive("outbound, after "+text, out)
		h.blocked("a closed port, after "+text, h.open(end4(20), end4(1), protoTCP, 22))
		h.blocked("a closed destination, after "+text, h.open(end4(1), end4(20), protoTCP, 22))
	}
}

func TestLimits(t *testing.T) {
	t.Parallel()
	h := newHost(t, Options{})
	reported := func(text string, want int) {
		t.Helper()
		problems := slices.Concat(h.driver.Problems(), h.switching.Problems())
		if got := strings.Count(strings.Join(problems, "\n"), text); got != want {
			t.Errorf("%d problems have %q, want %d: %q", got, text, want, problems)
		}
	}
	bad := []rule{
		{Direction: "sideways"},
		{Direction: resource.Ingress, PortMin: 22, PortMax: 22},
		{Direction: resource.Ingress, Protocol: protoTCP, PortMin: 22},
		{Direction: resource.Ingress, Protocol: protoTCP, ICMPType: resource.OptionalByte{Set: true}},
		{Direction: resource.Ingress, RemotePrefix: netip.MustParsePrefix("::/0")},
		{Direction: resource.Ingress, RemotePrefix: netip.MustParsePrefix("192.0.2.0/24"), RemoteGroupID: "crowd"},
	}
	for n := range maxMembers + 1 {
		h.members["crowd"] = append(h.members["crowd"], pair(macOf(n), netip.AddrFrom4([4]byte{192, byte(n >> 16), byte(n >> 8), byte(n)})))
	}
	rules := append(bad, from("crowd", tcpIn(22)), tcpIn(80))
	for len(rules) < maxRules {
		r := tcpIn(80)
		r.ID = fmt.Sprint(len(rules))
		rules = append(rules, r)
	}
	change := h.setGroup("a", append(rules, tcpIn(22))...)
	h.setGroup("z", tcpIn(22))
	groups := []string{"a", "z"}
	for n := range maxGroups - 1 {
		groups = append(groups, fmt.Sprint("m", n))
	}
	h.wire(guest(1, groups...))
	h.apply(change)
	h.passes("the good rule", h.open(end4(20), end4(1), protoTCP, 80))
	h.blocked("what only bad rules allow", h.open(end4(20), end4(1), protoTCP, 22))
	reported("allows nothing, as", len(bad))
	reported("has 10001 rules", 1)
	reported("has 100001 addresses", 1)
	reported("has 101 groups", 1)
	h.groups["m0"] = source.SecurityGroup{ID: "m0", Stateful: true, Unreadable: []string{"smoke"}}
	h.apply(source.Change{SecurityGroups: []string{"m0"}})
	reported("rule smoke of group m0", 1)
	h.unwire("port1")
	reported("allow", 0)

	for n := range 17 {
		p := guest(100 + n)
		p.AllowedAddressPairs = []resource.AddressPair{pair(macOf(99), end4(99).ip)}
		h.wire(p)
	}
	reported("only 16 can receive", 1)
	h.unwire("port100")
	reported("only 16 can receive", 0)
}

func TestTheLargestNetworkFloods(t *testing.T) {
	t.Parallel()
	h := newHostWith(t, hostOptions{noop: true})
	var ports []pipeline.Port
	for n := range switching.MaxPorts {
		ports = append(ports, guest(n+1))
	}
	h.wire(ports...)
	h.expectFrames("a broadcast", "p1", [][]byte{arp(end4(1), broadcast, 0x0806)}, flooded...)
}

func TestPortBlocks(t *testing.T) {
	for _, r := range [][2]uint16{{0, 1}, {0, 65535}, {1, 65534}, {80, 80}, {1000, 1999}, {32768, 65535}, {65535, 65535}} {
		blocks := portBlocks(r[0], r[1])
		for n := range 65536 {
			port := uint16(n)
			got := slices.ContainsFunc(blocks, func(b portBlock) bool { return port&b.mask == b.first })
			if got != (r[0] <= port && port <= r[1]) || len(blocks) > 30 {
				t.Fatalf("range %v has the blocks %v, which are wrong for port %d", r, blocks, port)
			}
		}
	}
}
