package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	tcp, udp, icmp = "tcp", "udp", "icmp"

	defaultSourcePort = 49152
	minSize, maxSize  = 28, 65535
)

// Stand-ins for what is not known: addresses that are set aside for documentation.
var (
	someSender, someReceiver = resource.MAC{0, 0, 0x5e, 0, 0x53, 1}, resource.MAC{0, 0, 0x5e, 0, 0x53, 2}
	someIPv4, someIPv6       = netip.MustParseAddr("192.0.2.0"), netip.MustParseAddr("2001:db8::")
)

// localPort is a port that is plugged in. Its binding is zero unless it is bound.
type localPort struct {
	control.Port
	binding resource.Port
}

// end is a sender, a receiver or a next hop, with as much as is known of it.
type end struct {
	port *localPort
	ip   netip.Addr
	mac  resource.MAC
	// host is the tunnel endpoint of another host.
	host netip.Addr
}

func (e end) String() string {
	switch {
	case e.port != nil:
		return "port " + e.port.ID
	case e.ip.IsValid():
		return e.ip.String()
	}
	return e.mac.String()
}

func (e end) network() string {
	if e.port == nil {
		return ""
	}
	return e.port.binding.NetworkID
}

// packet is the first of a connection.
type packet struct {
	from, to end
	// next is whom the frame is addressed to.
	next             end
	src, dst         netip.Addr
	srcMAC, dstMAC   resource.MAC
	protocol         string
	srcPort, dstPort uint16
	// size is zero for a small packet.
	size int
	// remote is the next hop, if the Source has been asked and has it on another host.
	remote source.Located
	// unlocated says why the next hop's host is not known, though it has been asked for.
	unlocated string
	// arrivesFrom is the tunnel endpoint that it comes from, and sentTo holds those that the trace on that host has it go to.
	arrivesFrom netip.Addr
	sentTo      []netip.Addr
	// in is the interface that it arrives by, and outer the tunnel id or VLAN that it has there.
	in    vswitch.Port
	outer string
	notes []string
}

// endsAt reports whether a port is the packet's receiver.
func (p packet) endsAt(port *localPort) bool {
	isFixed := slices.ContainsFunc(port.binding.FixedIPs, func(f resource.FixedIP) bool { return f.Addr == p.dst })
	isPaired := slices.ContainsFunc(port.binding.AllowedAddressPairs, func(pair resource.AddressPair) bool {
		return pair.Prefix.IsSingleIP() && pair.Prefix.Addr() == p.dst
	})
	return port == p.to.port || isFixed || isPaired || p.dst == pipeline.LinkLocal(port.binding.MAC)
}

// segment is that of the network that the packet crosses.
func (p packet) segment() resource.Segment {
	if port := cmp.Or(p.from.port, p.next.port); port != nil {
		return port.binding.Segment
	}
	return resource.Segment{}
}

func (p packet) service() string {
	if p.protocol == icmp {
		return "icmp echo"
	}
	return fmt.Sprintf("%s/%d", p.protocol, p.dstPort)
}

func (p packet) protocolNumber() int {
	if p.protocol == icmp && p.dst.Is6() {
		return 58
	}
	return map[string]int{icmp: 1, tcp: 6, udp: 17}[p.protocol]
}

func (p packet) transportFields() [2]string {
	switch {
	case p.protocol != icmp:
		return [2]string{p.protocol + "_src", p.protocol + "_dst"}
	case p.dst.Is6():
		return [2]string{"icmpv6_type", "icmpv6_code"}
	}
	return [2]string{"icmp_type", "icmp_code"}
}

// String returns the packet as ofproto/trace takes it.
func (p packet) String() string {
	kind, address, echoRequest := p.protocol, "nw", uint16(8)
	if p.dst.Is6() {
		kind, address, echoRequest = kind+"6", "ipv6", 128
	}
	first, second, flags := p.srcPort, p.dstPort, ""
	switch p.protocol {
	case icmp:
		first, second = echoRequest, 0
	case tcp:
		flags = ",tcp_flags=syn"
	}
	fields := p.transportFields()
	return fmt.Sprintf("in_port=%d,%s%s,dl_src=%s,dl_dst=%s,%s_src=%s,%[6]s_dst=%[8]s,nw_ttl=64,%s=%d,%s=%d%s",
		p.in.OFPort, p.outer, kind, p.srcMAC, p.dstMAC, address, p.src, p.dst, fields[0], first, fields[1], second, flags)
}

func (p packet) summary() string {
	describe := func(e end, ip netip.Addr) string {
		if e.port == nil {
			return ip.String()
		}
		return fmt.Sprintf("%s (%s)", e, ip)
	}
	text := fmt.Sprintf("%s from %s to %s", p.service(), describe(p.from, p.src), describe(p.to, p.dst))
	if p.size != 0 {
		text += fmt.Sprintf(", of %d bytes,", p.size)
	}
	if p.next.port != p.to.port || p.next.ip != p.to.ip {
		text += " via " + p.next.String()
	}
	text = strings.TrimSuffix(text, ",")
	if p.from.port == nil {
		text += ", arriving by " + p.in.Name
	}
	return text
}

func (t *tracer) newPacket(ctx context.Context, q control.TraceQuery) (p packet, err error) {
	p = packet{protocol: q.Protocol, srcPort: cmp.Or(q.SourcePort, defaultSourcePort), dstPort: q.Port, size: q.Size}
	if !slices.Contains([]string{tcp, udp, icmp}, q.Protocol) {
		return p, fmt.Errorf("protocol %q is not tcp, udp or icmp", q.Protocol)
	}
	if q.Size != 0 && (q.Size < minSize || q.Size > maxSize) {
		return p, fmt.Errorf("size %d is not that of an IP packet; give %d to %d", q.Size, minSize, maxSize)
	}
	if q.Arrival != nil {
		err = t.findArrivingEnds(q, &p)
	} else {
		p.from, p.to, err = t.findEnds(q)
		p.next = p.to
	}
	if err == nil && q.Via != "" {
		p.next, err = t.findNextHop(q.Via, p.from)
	}
	if err == nil {
		err = p.setIPs(q)
	}
	if err != nil {
		return p, err
	}
	if q.Via == "" {
		t.route(ctx, &p)
	}
	if q.FindHost {
		t.findHost(ctx, &p)
	}
	if err := p.setMACs(q); err != nil {
		return p, err
	}
	if p.from.port == nil {
		return p, t.arrive(&p, q.Arrival)
	}
	p.in = t.rows[p.from.port.Interface]
	if p.in.OFPort <= 0 {
		return p, fmt.Errorf("%s has no ofport, so it can send nothing: %s", p.from, p.from.port.Reason)
	}
	return p, nil
}

func (t *tracer) findEnds(q control.TraceQuery) (from, to end, err error) {
	from, fromErr := t.readEnd(q.From)
	to, toErr := t.readEnd(q.To)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return from, to, err
	}
	// An address means something only on a network, so one end must be a port, or the address of just one.
	for _, e := range []*end{&from, &to} {
		if from.port != nil || to.port != nil {
			break
		}
		if holders := t.holders(e.ip, ""); len(holders) > 1 {
			return from, to, fmt.Errorf("%s is an address of both port %s and port %s; name the port", e.ip, holders[0].port.ID, holders[1].port.ID)
		} else if len(holders) == 1 {
			*e = holders[0]
		}
	}
	if from.port == nil && to.port == nil {
		return from, to, fmt.Errorf("neither %s nor %s %s", from, to, control.NoLocalEnd)
	}
	network := cmp.Or(from.network(), to.network())
	return t.locate(from, network), t.locate(to, network), nil
}

// findArrivingEnds takes the addresses as they are, as they may be those of any network.
func (t *tracer) findArrivingEnds(q control.TraceQuery, p *packet) (err error) {
	src, srcErr := netip.ParseAddr(q.From)
	dst, dstErr := netip.ParseAddr(q.To)
	p.next, err = t.readEnd(q.Arrival.Port)
	if err := cmp.Or(srcErr, dstErr, err); err != nil {
		return err
	}
	if p.next.port == nil {
		return errors.New("a packet arrives at a port, and not at an address")
	}
	if q.Arrival.MAC != "" {
		p.next.mac, err = resource.ParseMAC(q.Arrival.MAC)
	}
	p.from, p.to = end{ip: src.WithZone(""), host: q.Arrival.Tunnel}, end{ip: dst.WithZone("")}
	p.sentTo = q.Arrival.SentTo
	return err
}

func (t *tracer) readEnd(name string) (end, error) {
	if name == "" {
		return end{}, errors.New("both a sender and a receiver are needed")
	}
	if ip, err := netip.ParseAddr(name); err == nil {
		return end{ip: ip.Unmap().WithZone("")}, nil
	}
	id := name
	if t.ports[id] == nil {
		row, err := t.Switch.FindPort(name, t.brInt)
		if err != nil {
			return end{}, fmt.Errorf("%w, or an IP address for what is on another host", err)
		}
		id = row.ExternalIDs[pipeline.PortIDKey]
		if t.ports[id] == nil {
			return end{}, fmt.Errorf("interface %s is no port of this agent; for what arrives by it, give the sender's IP address", row.Name)
		}
	}
	return end{port: t.ports[id], mac: t.ports[id].binding.MAC}, nil
}

func (t *tracer) findNextHop(via string, from end) (end, error) {
	if from.port == nil {
		return end{}, errors.New("a next hop is for what a local port sends; leave it out")
	}
	mac, err := resource.ParseMAC(via)
	if err != nil {
		next, err := t.readEnd(via)
		return t.locate(next, from.network()), err
	}
	for _, p := range t.Ports {
		if port := t.ports[p.ID]; port.binding.MAC == mac && port.binding.NetworkID == from.network() {
			return end{port: port, mac: mac}, nil
		}
	}
	next := end{mac: mac}
	for _, entry := range t.Source.Remotes(from.network()).FDB {
		if entry.MAC == mac {
			next.host = entry.Endpoint
		}
	}
	return next, nil
}

// holders returns the local ports that have an address, on one network or on any. An address pair counts only
// if it is for that one address, and after the fixed addresses.
func (t *tracer) holders(ip netip.Addr, network string) []end {
	var fixed, paired []end
	for _, p := range t.Ports {
		port := t.ports[p.ID]
		if port.binding.ID == "" || network != "" && port.binding.NetworkID != network {
			continue
		}
		if ip == pipeline.LinkLocal(port.binding.MAC) || slices.ContainsFunc(port.binding.FixedIPs, func(f resource.FixedIP) bool { return f.Addr == ip }) {
			fixed = append(fixed, end{port: port, ip: ip, mac: port.binding.MAC})
		}
		for _, pair := range port.binding.AllowedAddressPairs {
			if pair.Prefix.IsSingleIP() && pair.Prefix.Addr() == ip {
				paired = append(paired, end{port: port, ip: ip, mac: pair.MAC})
			}
		}
	}
	return append(fixed, paired...)
}

// locate does for an address what ARP would.
func (t *tracer) locate(e end, network string) end {
	if e.port != nil || network == "" {
		return e
	}
	if holders := t.holders(e.ip, network); len(holders) > 0 {
		return holders[0]
	}
	for _, s := range t.Source.Remotes(network).FDB {
		if s.IP == e.ip {
			e.mac, e.host = s.MAC, s.Endpoint
		}
	}
	switch b := e.ip.As16(); {
	case e.ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		e.mac = resource.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	case e.ip.IsMulticast() && e.ip.Is4():
		e.mac = resource.MAC{1, 0, 0x5e, b[13] & 0x7f, b[14], b[15]}
	case e.ip.IsMulticast():
		e.mac = resource.MAC{0x33, 0x33, b[12], b[13], b[14], b[15]}
	}
	return e
}

func (e end) address(ipv6 bool) netip.Addr {
	if e.ip.IsValid() {
		return e.ip
	}
	for _, f := range e.port.binding.FixedIPs {
		if f.Addr.Is6() == ipv6 {
			return f.Addr
		}
	}
	switch {
	case e.port.binding.ID == "" && ipv6:
		return someIPv6
	case e.port.binding.ID == "":
		return someIPv4
	case ipv6:
		return pipeline.LinkLocal(e.mac)
	}
	return netip.Addr{}
}

func (p *packet) setIPs(q control.TraceQuery) error {
	q.SourceIP = q.SourceIP.Unmap().WithZone("")
	given := cmp.Or(p.to.ip, q.SourceIP, p.from.ip)
	ipv6 := q.IPv6 || given.Is6() || !given.IsValid() && (!p.from.address(false).IsValid() || !p.to.address(false).IsValid())
	p.src, p.dst = cmp.Or(q.SourceIP, p.from.address(ipv6)), p.to.address(ipv6)
	switch {
	case !p.src.IsValid():
		return fmt.Errorf("%s has no IPv4 address; give a source address", p.from)
	case !p.dst.IsValid():
		return fmt.Errorf("%s has no IPv4 address; give an IPv6 one for the sender", p.to)
	case p.src.Is6() != ipv6 || p.dst.Is6() != ipv6:
		return fmt.Errorf("the addresses %s and %s must both be IPv6, or both IPv4 if IPv6 is not asked for", p.src, p.dst)
	}
	return nil
}

func (p *packet) setMACs(q control.TraceQuery) (err error) {
	p.srcMAC, p.dstMAC = cmp.Or(p.from.mac, someSender), cmp.Or(p.next.mac, someReceiver)
	if p.next.port == nil && p.dstMAC == someReceiver {
		p.notes = append(p.notes, fmt.Sprintf("this host knows no MAC address for %s, so %s stands in; "+
			"give the real one, or the router on the way, with --via", p.next, someReceiver))
	}
	if q.SourceMAC != "" {
		p.srcMAC, err = resource.ParseMAC(q.SourceMAC)
	}
	return err
}

// somePeer stands in for the sender's host where that is not known.
func (t *tracer) somePeer(p *packet) netip.Addr {
	mesh, _ := t.Source.Peers(p.segment().Type)
	for _, peer := range slices.Concat(t.Source.Remotes(p.next.network()).Flood, mesh) {
		if peer != t.LocalIP {
			return peer
		}
	}
	return netip.Addr{}
}

// arrive finds the way in for a packet from another host.
func (t *tracer) arrive(p *packet, arrival *control.Arrival) error {
	segment := p.segment()
	if arrival != nil {
		segment.ID = cmp.Or(arrival.SegmentationID, segment.ID)
	}
	var ways []vswitch.Port
	switch {
	case p.next.port.binding.ID == "":
		return fmt.Errorf("%s is on no network: %s", p.next, p.next.port.Reason)
	case segment.Type.Tunneled():
		p.arrivesFrom = cmp.Or(p.from.host, t.somePeer(p))
		p.outer = flow.Match{flow.TunnelID(uint64(segment.ID)), flow.TunnelSrc(p.arrivesFrom), flow.TunnelDst(t.LocalIP)}.String() + ","
		if row := t.rows[pipeline.TunnelPortName(segment.Type)]; row.OFPort > 0 && p.arrivesFrom.IsValid() {
			ways = append(ways, row)
		}
	case segment.Type != resource.Local:
		if segment.Type == resource.VLAN {
			p.outer = fmt.Sprintf("dl_vlan=%d,", segment.ID)
		}
		ways = slices.DeleteFunc(t.uplinks(t.Physical[segment.PhysicalNetwork]), func(row vswitch.Port) bool { return row.OFPort <= 0 })
		// A bond has no ofport of its own. The bridge's own port is switched just as it is.
		if own := t.rows[t.Physical[segment.PhysicalNetwork]]; len(ways) == 0 && own.OFPort > 0 {
			ways = append(ways, own)
		}
	}
	if len(ways) == 0 {
		return fmt.Errorf("%s is not on this host, and the %s network %s has no tunnel or uplink that it could arrive by", p.from, segment.Type, p.next.network())
	}
	p.in = ways[0]
	if len(ways) > 1 {
		p.notes = append(p.notes, fmt.Sprintf("it could arrive by %d interfaces; %s is taken", len(ways), p.in.Name))
	}
	return nil
}
