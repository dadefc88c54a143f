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

	"github.com/l2agent/l2agent/agent/internal/flows/antispoof"
	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/agent/internal/flows/switching"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

type rule = source.SecurityGroupRule

// cloud is the groups that a test edits.
type cloud struct {
	groups    map[string]source.SecurityGroup
	members   map[string][]resource.AddressPair
	addresses map[string][]netip.Prefix
}

func newCloud() *cloud {
	return &cloud{map[string]source.SecurityGroup{}, map[string][]resource.AddressPair{}, map[string][]netip.Prefix{}}
}

func (c *cloud) SecurityGroup(id string) (source.SecurityGroup, bool) {
	g, ok := c.groups[id]
	return g, ok
}
func (c *cloud) Members(id string) []resource.AddressPair { return c.members[id] }
func (c *cloud) AddressGroup(id string) []netip.Prefix    { return c.addresses[id] }

// setGroup makes a group, which is stateless if its id says so. A rule with no id gets one from its content.
func (c *cloud) setGroup(id string, rules ...rule) source.Change {
	rules = slices.Clone(rules)
	for i, r := range rules {
		if r.ID == "" {
			rules[i].ID = fmt.Sprintf("%08x", uint32(nameOf(fmt.Sprint(r))))
		}
	}
	c.groups[id] = source.SecurityGroup{ID: id, Stateful: !strings.HasPrefix(id, "stateless"), Rules: rules}
	return source.Change{SecurityGroups: []string{id}}
}

func (c *cloud) setMembers(id string, ends ...end) source.Change {
	c.members[id] = nil
	for _, e := range ends {
		c.members[id] = append(c.members[id], pair(e.mac, e.ip))
	}
	return source.Change{Members: []string{id}}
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

// end4 and station6 return guest n, which is local if n is at most guestPorts.
func end4(n int) end {
	e := end{port: uplink, vlan: 1, mac: macOf(n), ip: netip.AddrFrom4([4]byte{192, 0, byte(2 + n>>8), byte(n)})}
	if n <= guestPorts {
		e.port, e.vlan = fmt.Sprint("p", n), 0
	}
	return e
}

func end6(n int) end {
	e := end4(n)
	e.ip = netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 14: byte(n >> 8), byte(n)})
	return e
}

func guest(n int, groups ...string) pipeline.Port {
	return pipeline.Port{OFPort: flow.OFPort(n), LocalVLAN: 1, Port: resource.Port{
		ID: fmt.Sprint("port", n), NetworkID: "net1", MAC: macOf(n), PortSecurity: true, DeviceOwner: "compute:nova", SecurityGroups: groups,
		FixedIPs: []resource.FixedIP{{Addr: end4(n).ip}, {Addr: end6(n).ip}},
	}}
}

func unfiltered(n int) pipeline.Port {
	p := guest(n)
	p.PortSecurity = false
	return p
}

type hostOptions struct {
	Options
	// noop chooses the other driver, and direct is explicitly_egress_direct.
	noop, direct bool
}

// host is a real switch whose br-int the planners run, as the agent's loop would. No interface has a tag.
type host struct {
	*cloud
	hostOptions
	t         *testing.T
	sw        *cloudlab.DatapathSwitch
	ports     map[string]pipeline.Port
	driver    *Planner
	filter    Driver
	switching *switching.Planner
	bridge    *flowmgr.Bridge
	stop      func()
	// changed is true if flows have changed since the switch last checked its cache.
	changed bool
	// nextPort makes each probe a new connection.
	nextPort uint16
}

var (
	owner           = &flowmgr.Owner{Name: pipeline.FirewallOwner, ID: 2, Rank: 1}
	forwardingOwner = &flowmgr.Owner{Name: pipeline.ForwardingOwner, ID: 1}
	// interfaces lists them all. The last is never wired.
	interfaces = []string{"p1", "p2", "p3", "p4", "p5", uplink, "bare"}
)

func newHost(t *testing.T, opts Options) *host {
	t.Helper()
	return newHostWith(t, hostOptions{Options: opts})
}

func newHostWith(t *testing.T, opts hostOptions) *host {
	t.Helper()
	opts.Kernel = testlab.KernelDatapath.Present
	h := &host{cloud: newCloud(), t: t, sw: cloudlab.NewDatapathSwitch(t), hostOptions: opts, ports: map[string]pipeline.Port{}, nextPort: 32768}
	h.sw.AddBridge("br-int")
	var args []string
	for i, number := range []int{1, 2, 3, 4, 5, uplinkOFPort, uplinkOFPort + 1} {
		args = slices.Concat(args, h.sw.PlugArgs("br-int", interfaces[i]), []string{fmt.Sprint("ofport_request=", number)})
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
	h.driver = New(h.Options, h.cloud)
	h.filter = h.driver
	opts := switching.Options{
		Firewall: FromOperator(), Filters: h.driver.Filters, EgressDirect: h.direct, MACLimit: 1000,
		Uplink: func(resource.Segment) flow.OFPort { return uplinkOFPort },
	}
	if h.noop {
		h.filter = antispoof.Driver{}
		opts.Firewall, opts.Filters = nil, antispoof.Driver{}.Filters
	}
	h.switching = switching.New(opts)
	log, _ := logtest.NewNullLogger()
	bridge := flowmgr.New(flowmgr.Options{
		Name: "br-int", Owners: []*flowmgr.Owner{forwardingOwner, owner}, Log: logrus.NewEntry(log), RequestTimeout: time.Minute, ProbeInterval: time.Minute,
		Dial: func(ctx context.Context, handlers openflow.Handlers) (*openflow.Conn, error) {
			return openflow.Dial(ctx, h.sw.MgmtSocket("br-int"), handlers)
		},
	})
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() { defer close(done); bridge.Run(ctx) }()
	h.bridge, h.stop = bridge, func() { cancel(); <-done }
	h.must(bridge.AwaitConnected(h.t.Context()))
	h.commit(func(c *flowmgr.Change) error { c.EnableWrites(nil); return nil })
	h.commit(func(c *flowmgr.Change) error {
		return errors.Join(
			c.Set(forwardingOwner, cookie.Scope{}, forwarding.IntegrationBase(uplinkOFPort, nil)),
			c.Set(forwardingOwner, switching.BaseScope, h.switching.Base([]flow.OFPort{uplinkOFPort})),
			c.Set(owner, cookie.Scope{}, h.filter.Base()))
	})
	h.filter.Adopt(bridge.Installed)
}

func (h *host) sync() {
	h.commit(func(c *flowmgr.Change) error { c.Synced(owner); c.Synced(forwardingOwner); return nil })
}

// commit sends edits and the shared scopes as one bundle, and returns how many flows that wrote.
func (h *host) commit(edit func(*flowmgr.Change) error) int {
	h.t.Helper()
	before, c := h.written(), h.bridge.NewChange()
	h.must(edit(c))
	for _, u := range h.filter.Shared() {
		h.must(c.Set(owner, u.Scope, u.Flows))
	}
	for _, u := range h.switching.Updates() {
		h.must(c.Set(forwardingOwner, u.Scope, u.Flows))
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
			p.TakenMACs = []resource.MAC{gateway.mac}
			h.ports[p.ID] = p
			err = errors.Join(err,
				c.Set(owner, pipeline.PortScope(p.ID), h.filter.SetPort(p)),
				c.Set(forwardingOwner, switching.PortScope(p.ID), h.switching.SetPort(p)),
				c.Set(forwardingOwner, pipeline.PortScope(p.ID), h.switching.LearningFlows(p)))
		}
		return err
	})
}

func (h *host) unwire(id string) {
	h.t.Helper()
	delete(h.ports, id)
	h.filter.RemovePort(id)
	h.switching.RemovePort(id)
	h.commit(func(c *flowmgr.Change) error {
		c.Drop(owner, pipeline.PortScope(id))
		c.Drop(forwardingOwner, switching.PortScope(id))
		c.Drop(forwardingOwner, pipeline.PortScope(id))
		return nil
	})
}

// wireListeners gives the interfaces from the nth on ports that have no group.
func (h *host) wireListeners(n int) {
	h.t.Helper()
	for ; n <= guestPorts; n++ {
		h.wire(guest(n))
	}
}

func (h *host) apply(change source.Change) int {
	h.t.Helper()
	var ports []pipeline.Port
	for _, id := range h.filter.Invalidate(change) {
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

// exchange sends frames in by one interface, and returns what left by each of those that anything did.
func (h *host) exchange(port string, frames ...[]byte) map[string][][]byte {
	h.t.Helper()
	if h.changed {
		h.sw.Revalidate()
		h.changed = false
	}
	for _, frame := range frames {
		h.sw.Send(port, frame)
	}
	left := map[string][][]byte{}
	for _, name := range interfaces {
		if out := h.sw.Received(name); len(out) > 0 {
			left[name] = out
		}
	}
	return left
}

// receivers sends frames in by one interface and returns those that they left by.
func (h *host) receivers(port string, frames ...[]byte) []string {
	h.t.Helper()
	left := h.exchange(port, frames...)
	var got []string
	for _, name := range interfaces {
		switch n := len(left[name]); n {
		case 0:
		case len(frames):
			got = append(got, name)
		default:
			got = append(got, fmt.Sprintf("%s (%d frames)", name, n))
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
