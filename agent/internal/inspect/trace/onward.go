package trace

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// How long a trace waits for the server. It may have to list a whole network to find a port.
const (
	subnetsTimeout = 3 * time.Second
	locateTimeout  = 30 * time.Second
)

// route does what a guest would that has its routes from DHCP. It leaves the next hop alone if that cannot be told.
func (t *tracer) route(ctx context.Context, p *packet) {
	directory, ok := t.Source.(source.Directory)
	onLink := p.to.network() == p.from.network() || p.to.port == nil && p.to.mac != resource.MAC{} || p.dst.IsLinkLocalUnicast()
	if !ok || p.from.port == nil || onLink {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, subnetsTimeout)
	defer cancel()
	subnets, err := directory.Subnets(ctx, p.from.port.binding)
	if err != nil {
		p.notes = append(p.notes, "the receiver is taken to be on the sender's subnet, as the server does not tell of that: "+err.Error())
	}
	if gateway := nextHop(subnets, p.dst); gateway.IsValid() && !gateway.IsUnspecified() {
		p.next = t.locate(end{ip: gateway}, p.from.network())
	}
}

// nextHop takes the longest route. It is not valid, or is unspecified, for an address on the link.
func nextHop(subnets []resource.Subnet, dst netip.Addr) netip.Addr {
	var routes []resource.Route
	for _, s := range subnets {
		routes = append(routes, resource.Route{Destination: s.Prefix})
		routes = append(routes, s.HostRoutes...)
		if s.Gateway.IsValid() {
			routes = append(routes, resource.Route{Destination: netip.PrefixFrom(s.Gateway, 0), NextHop: s.Gateway})
		}
	}
	routes = slices.DeleteFunc(routes, func(r resource.Route) bool { return !r.Destination.Contains(dst) })
	if len(routes) == 0 {
		return netip.Addr{}
	}
	return slices.MaxFunc(routes, func(a, b resource.Route) int { return a.Destination.Bits() - b.Destination.Bits() }).NextHop
}

// findHost asks the Source where the next hop is, unless that can only be here.
func (t *tracer) findHost(ctx context.Context, p *packet) {
	directory, ok := t.Source.(source.Directory)
	local := p.next.port != nil && !(pipeline.Port{Port: p.next.port.binding}).MayBeRemote()
	if !ok || p.from.port == nil || local || p.next.mac[0]&1 != 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, locateTimeout)
	defer cancel()
	found, err := directory.Locate(ctx, p.from.network(), p.next.mac, p.next.ip)
	here := strings.EqualFold(found.Host, t.Name)
	switch {
	case err != nil:
		p.unlocated = fmt.Sprintf("the server does not tell where %s is: %v", p.next, err)
	case here:
		p.unlocated = fmt.Sprintf("%s is on port %s, which is bound to this host", p.next, found.PortID)
	case found.Host == "" && p.segment().Type.Tunneled():
		p.unlocated = "no bound port of its network has " + p.next.String()
	}
	if found.Host == "" || here {
		return
	}
	// A router that stands by here has its port all the same.
	p.next.port = nil
	p.next.mac = found.MAC
	p.remote = found
}

// crossUnderlay judges what the flows cannot: the way between this host and the other end of a tunnel.
func (t *tracer) crossUnderlay(ctx context.Context, result *control.Trace) {
	p := t.packet
	peers, segment := t.peers, p.segment()
	switch {
	case result.Fate == control.Delivered && p.from.port == nil && segment.Type.Tunneled():
		peers = nil
		if p.from.host.IsValid() {
			peers = append(peers, p.from.host)
		}
	case result.Fate != control.Sent || len(peers) == 0:
		return
	case p.next.host.IsValid():
		peers = []netip.Addr{p.next.host}
	}
	path := t.TryPath(ctx, segment.Type, peers, p.size)
	result.Notes = append(result.Notes, path.Notes...)
	// The host that has the receiver tries its own way back.
	if path.Fate == "" || path.Fate == control.Unknown && len(peers) > 1 && p.remote.Host != "" {
		return
	}
	result.Fate = path.Fate
	result.Verdict = fmt.Sprintf("%s: the flows let it pass over %s %d, but %s", path.Fate, segment.Type, segment.ID, path.Why)
}

// onward says where a packet that has passed this switch is to be traced next, if anywhere.
func (t *tracer) onward(fate string) *control.Hop {
	p := t.packet
	hop := &control.Hop{Query: control.TraceQuery{
		From: p.src.String(), To: p.dst.String(), Protocol: p.protocol, Port: p.dstPort, SourcePort: p.srcPort, Size: p.size,
	}}
	switch {
	case fate == control.Delivered && p.next.port != nil && isRouter(p.next.port.binding):
		hop.RouterMAC = p.next.port.binding.MAC.String()
	case fate == control.Sent && p.remote.Host != "":
		hop.Host = p.remote.Host
		hop.Query.SourceMAC = t.leavingMAC()
		hop.Query.Arrival = &control.Arrival{Port: p.remote.PortID, MAC: p.dstMAC.String(), SegmentationID: p.segment().ID}
		if p.segment().Type.Tunneled() {
			hop.Query.Arrival.Tunnel = t.LocalIP
			hop.Query.Arrival.SentTo = t.peers
		}
	case p.next.port == nil && p.next.ip.IsValid():
		hop.Unlocated = p.next.ip
	default:
		return nil
	}
	return hop
}

func isRouter(p resource.Port) bool {
	owner := p.DeviceOwner
	return strings.HasPrefix(owner, "network:router_") || owner == "network:ha_router_replicated_interface" || owner == "network:floatingip_agent_gateway"
}

var setsSource = regexp.MustCompile(`^(?:set_field:(\S+)->eth_src|mod_dl_src:(\S+))$`)

// leavingMAC is the source on the wire, which for what a distributed router has sent is the host's DVR MAC.
func (t *tracer) leavingMAC() string {
	mac := t.packet.srcMAC.String()
	for _, l := range t.mainPath() {
		for _, line := range l.lines {
			if m := setsSource.FindStringSubmatch(line); m != nil {
				mac = m[1] + m[2]
			}
		}
	}
	return mac
}
