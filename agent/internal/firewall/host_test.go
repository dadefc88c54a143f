package firewall

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/l2agent/l2agent/agent/internal/forwarding"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/cookie"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/intent"
	"github.com/l2agent/l2agent/internal/lab"
	"github.com/l2agent/l2agent/internal/openflow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

type rule = intent.SecurityGroupRule

// cloud is the intent that a test edits.
type cloud struct {
	groups    map[string]intent.SecurityGroup
	members   map[string][]resource.AddressPair
	addresses map[string][]netip.Prefix
}

func newCloud() *cloud {
	return &cloud{map[string]intent.SecurityGroup{}, map[string][]resource.AddressPair{}, map[string][]netip.Prefix{}}
}

func (c *cloud) SecurityGroup(id string) (intent.SecurityGroup, bool) {
	g, ok := c.groups[id]
	return g, ok
}
func (c *cloud) Members(id string) []resource.AddressPair { return c.members[id] }
func (c *cloud) AddressGroup(id string) []netip.Prefix    { return c.addresses[id] }

// setGroup makes a group, which is stateless if its id says so. A rule with no id gets one from its content.
func (c *cloud) setGroup(id string, rules ...rule) intent.Change {
	rules = slices.Clone(rules)
	for i, r := range rules {
		if r.ID == "" {
			rules[i].ID = fmt.Sprintf("%08x", uint32(nameOf(fmt.Sprint(r))))
		}
	}
	c.groups[id] = intent.SecurityGroup{ID: id, Stateful: !strings.HasPrefix(id, "stateless"), Rules: rules}
	return intent.Change{SecurityGroups: []string{id}}
}

func (c *cloud) setMembers(id string, ends ...end) intent.Change {
	c.members[id] = nil
	for _, e := range ends {
		c.members[id] = append(c.members[id], pair(e.mac, e.ip))
	}
	return intent.Change{Members: []string{id}}
}

func pair(mac resource.MAC, ip netip.Addr) resource.AddressPair {
	return resource.AddressPair{MAC: mac, Prefix: netip.PrefixFrom(ip, ip.BitLen())}
}

func tcpIn(port uint16) rule {
	return rule{Direction: resource.Ingress, Protocol: protoTCP, PortMin: port, PortMax: port}
}

func from(group string, r rule) rule {
	r.RemoteGroupID = group
	return r
}

var (
	anyIn   = rule{Direction: resource.Ingress}
	anyOut  = rule{Direction: resource.Egress}
	anyIn6  = rule{Direction: resource.Ingress, IPv6: true}
	anyOut6 = rule{Direction: resource.Egress, IPv6: true}
)

const (
	// uplink is the interface that leads to other hosts. Its frames bear the local VLAN.
	uplink       = "up"
	uplinkOFPort = 9000
	guestPorts   = 5
)

func macOf(n int) resource.MAC { return resource.MAC{0xfa, 0x16, 0x3e, 0, byte(n >> 8), byte(n)} }

// station4 and station6 return guest n, which is local if n is at most guestPorts.
func station4(n int) end {
	e := end{port: uplink, vlan: 1, mac: macOf(n), ip: netip.AddrFrom4([4]byte{192, 0, byte(2 + n>>8), byte(n)})}
	if n <= guestPorts {
		e.port, e.vlan = fmt.Sprint("p", n), 0
	}
	return e
}

func station6(n int) end {
	e := station4(n)
	e.ip = netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 14: byte(n >> 8), byte(n)})
	return e
}

func guest(n int, groups ...string) pipeline.Port {
	return pipeline.Port{OFPort: flow.OFPort(n), LocalVLAN: 1, Port: resource.Port{
		ID: fmt.Sprint("port", n), MAC: macOf(n), PortSecurity: true, DeviceOwner: "compute:nova", SecurityGroups: groups,
		FixedIPs: []resource.FixedIP{{Addr: station4(n).ip}, {Addr: station6(n).ip}},
	}}
}

func unfiltered(n int) pipeline.Port {
	p := guest(n)
	p.PortSecurity = false
	return p
}

func newDriver(opts Options, c *cloud) (*Driver, *logtest.Hook) {
	log, hook := logtest.NewNullLogger()
	opts.Log = logrus.NewEntry(log)
	opts.Uplink = func(resource.Segment) flow.OFPort { return uplinkOFPort }
	return New(opts, c), hook
}

// host is a real switch whose br-int a Driver runs, as the agent's loop would.
type host struct {
	*cloud
	t      *testing.T
	sw     *lab.Panel
	opts   Options
	ports  map[string]pipeline.Port
	driver *Driver
	log    *logtest.Hook
	bridge *flowmgr.Bridge
	stop   func()
	// changed is true if flows have changed since the switch last checked its cache.
	changed bool
	// nextPort makes each probe a new connection.
	nextPort uint16
}

var owner = &flowmgr.Owner{Name: pipeline.FirewallOwner, ID: 2}

func newHost(t *testing.T, opts Options) *host {
	t.Helper()
	h := &host{cloud: newCloud(), t: t, sw: lab.NewPanel(t), opts: opts, ports: map[string]pipeline.Port{}, nextPort: 32768}
	h.sw.AddBridge("br-int")
	args := append(h.sw.PlugArgs("br-int", uplink), fmt.Sprint("ofport_request=", uplinkOFPort))
	for n := 1; n <= guestPorts; n++ {
		name := station4(n).port
		args = append(append(args, h.sw.PlugArgs("br-int", name)...), fmt.Sprint("ofport_request=", n), "--", "set", "Port", name, "tag=1")
	}
	h.sw.Vsctl(args...)
	h.start()
	h.sync()
	t.Cleanup(func() { h.stop() })
	return h
}

func (h *host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// start begins a run of the agent, which knows no port yet.
func (h *host) start() {
	h.t.Helper()
	h.driver, h.log = newDriver(h.opts, h.cloud)
	bridge := flowmgr.New(flowmgr.Options{
		Name: "br-int", Owners: []*flowmgr.Owner{owner}, Log: h.driver.opts.Log, RequestTimeout: time.Minute, ProbeInterval: time.Minute,
		Dial: func(ctx context.Context, handlers openflow.Handlers) (*openflow.Conn, error) {
			return openflow.Dial(ctx, h.sw.MgmtSocket("br-int"), handlers)
		},
	})
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() { defer close(done); bridge.Run(ctx) }()
	h.bridge, h.stop = bridge, func() { cancel(); <-done }
	h.must(bridge.AwaitConnected(h.t.Context()))
	h.commit(func(c *flowmgr.Change) error { c.Release(nil); return nil })
	h.commit(func(c *flowmgr.Change) error {
		return c.Set(owner, cookie.Scope{}, append(forwarding.IntegrationBase(uplinkOFPort, nil), h.driver.Base()...))
	})
	h.driver.Adopt(bridge.Installed)
}

func (h *host) sync() {
	h.commit(func(c *flowmgr.Change) error { c.Synced(owner); return nil })
}

// commit sends edits and the shared scopes as one bundle, and returns how many flows that wrote.
func (h *host) commit(edit func(*flowmgr.Change) error) int {
	h.t.Helper()
	before, c := h.written(), h.bridge.NewChange()
	h.must(edit(c))
	for _, u := range h.driver.Shared() {
		h.must(c.Set(owner, u.Scope, u.Flows))
	}
	h.must(c.Commit(h.t.Context()))
	h.changed = true
	return h.written() - before
}

func (h *host) written() int {
	c := h.bridge.Counters()
	return int(c.Added + c.Deleted)
}

func (h *host) wire(ports ...pipeline.Port) int {
	h.t.Helper()
	return h.commit(func(c *flowmgr.Change) (err error) {
		for _, p := range ports {
			h.ports[p.ID] = p
			err = errors.Join(err, c.Set(owner, pipeline.PortScope(p.ID), h.driver.SetPort(p)))
		}
		return err
	})
}

func (h *host) unwire(id string) {
	h.t.Helper()
	delete(h.ports, id)
	h.driver.RemovePort(id)
	h.commit(func(c *flowmgr.Change) error { c.Drop(owner, pipeline.PortScope(id)); return nil })
}

func (h *host) apply(change intent.Change) int {
	h.t.Helper()
	var ports []pipeline.Port
	for _, id := range h.driver.Invalidate(change) {
		ports = append(ports, h.ports[id])
	}
	return h.wire(ports...)
}

func (h *host) sortedPorts() []pipeline.Port {
	return slices.SortedFunc(maps.Values(h.ports), func(a, b pipeline.Port) int { return strings.Compare(a.ID, b.ID) })
}

func (h *host) dump() string {
	return h.sw.Ofctl("--no-stats", "--no-names", "dump-flows", "br-int")
}

// receivers sends frames in by one port and returns the ports that all of them left by.
func (h *host) receivers(port string, frames ...[]byte) []string {
	h.t.Helper()
	if h.changed {
		h.sw.Revalidate()
		h.changed = false
	}
	for _, frame := range frames {
		h.sw.Send(port, frame)
	}
	var got []string
	for n := 1; n <= guestPorts+1; n++ {
		name := station4(n).port
		switch out := h.sw.Received(name); {
		case len(out) == len(frames):
			got = append(got, name)
		case len(out) == 0, len(out) == 1 && len(out[0]) < len(frames[0])/2:
			// Nothing, or only the short last fragment, which no guest can use.
		default:
			got = append(got, fmt.Sprintf("%s (%d frames)", name, len(out)))
		}
	}
	return got
}

// expect checks exactly who receives a packet.
func (h *host) expect(what string, p packet, want ...string) {
	h.t.Helper()
	h.expectFrames(what, p.src.port, [][]byte{p.frame()}, want...)
}

func (h *host) expectFrames(what, port string, frames [][]byte, want ...string) {
	h.t.Helper()
	if got := h.receivers(port, frames...); !slices.Equal(got, want) {
		h.t.Errorf("%s: received by %v, want %v", what, got, want)
	}
}

func (h *host) arrives(p packet) bool {
	h.t.Helper()
	return slices.Contains(h.receivers(p.src.port, p.frame()), p.dst.port)
}

func (h *host) passes(what string, p packet) {
	h.t.Helper()
	if !h.arrives(p) {
		h.t.Errorf("%s: dropped, want it delivered", what)
	}
}

func (h *host) blocked(what string, p packet) {
	h.t.Helper()
	h.expect(what, p)
}

// open returns the first packet of a new connection.
func (h *host) open(src, dst end, protocol uint8, port uint16) packet {
	h.nextPort++
	return packet{src: src, dst: dst, protocol: protocol, sport: h.nextPort, dport: port, syn: true}
}

// connect completes a TCP handshake, and returns a packet of the connection.
func (h *host) connect(src, dst end, port uint16) packet {
	h.t.Helper()
	p := h.open(src, dst, protoTCP, port)
	h.passes("SYN", p)
	h.passes("SYN-ACK", p.reply())
	p.syn, p.ack = false, true
	h.passes("ACK", p)
	return p
}

func (h *host) alive(what string, p packet) {
	h.t.Helper()
	h.passes(what+", reply", p.reply())
	h.passes(what, p)
}

// ended tries the reply first, as it must not need a packet the other way to be stopped.
func (h *host) ended(what string, p packet) {
	h.t.Helper()
	h.blocked(what+", reply", p.reply())
	h.blocked(what, p)
}
