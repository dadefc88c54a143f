package dhcp

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

// The DHCPv4 options that are treated apart.
const (
	optNetmask, optRouter, optDNS, optHostName, optDomain, optMTU, optBroadcast = 1, 3, 6, 12, 15, 26, 28

	optLeaseTime, optType, optServerID, optT1, optT2, optClientID = 51, 53, 54, 58, 59, 61

	optServerName, optBootFile, optRoutes, optMicrosoftRoutes = 66, 67, 121, 249
	// optNextServer is dnsmasq's number for the header's siaddr.
	optNextServer = 255

	// overhead4 is an answer's size without its lease's options: the headers, the message type, the server's
	// id, a client id of the usual size at most, and the end mark.
	overhead4, maxClientID = ipv4Size + udpSize + 240 + 3 + 6 + 2 + maxClientID + 1, 32
	// minPacket4 is what every client can take.
	minPacket4 = 576
)

// lease4 is what a guest is told along with one address.
type lease4 struct {
	addr netip.Addr
	*optionSet
}

func (s *settings) leases4(p extensions.Port) (leases []lease4, faults []error) {
	addresses := served(p, false)
	if len(addresses) == 0 {
		return nil, nil
	}
	extra, faults := readOptions(p.DHCPOptions, false)
	for _, a := range addresses {
		o := s.options4(p, a, extra)
		leases = append(leases, lease4{a.addr, o})
		faults = append(faults, o.faults...)
	}
	return leases, faults
}

func (s *settings) options4(p extensions.Port, a address, extra []option) *optionSet {
	mtu := p.Related.Network.MTU
	o := newOptionSet(max(min(cmp.Or(mtu, maxPacket), maxPacket), minPacket4) - overhead4)
	lease, renew, rebind := s.times()
	o.set(optLeaseTime, be.AppendUint32(nil, lease))
	o.set(optT1, be.AppendUint32(nil, renew))
	o.set(optT2, be.AppendUint32(nil, rebind))
	mask := net.CIDRMask(a.subnet.Prefix.Bits(), 32)
	o.set(optNetmask, mask)
	if a.subnet.Prefix.Bits() < 31 {
		o.set(optBroadcast, be.AppendUint32(nil, be.Uint32(a.addr.AsSlice())|^be.Uint32(mask)))
	}
	if mtu >= 68 {
		o.set(optMTU, words(uint16(min(mtu, 0xffff))))
	}

	// A client that takes classless routes ignores the router option, so the two must agree.
	gateway := a.subnet.Gateway
	var routes []resource.Route
	for _, r := range a.subnet.HostRoutes {
		switch {
		case !r.Destination.Addr().Is4() || !r.NextHop.Is4():
		case r.Destination.Bits() == 0 && !r.NextHop.IsUnspecified():
			gateway = r.NextHop
		default:
			routes = append(routes, r)
		}
	}
	if router, ok := find(extra, optRouter); ok {
		gateway, _ = netip.AddrFromSlice(router[:min(len(router), 4)])
	}
	o.set(optRouter, gateway.AsSlice())
	toServer := route(host(s.serverFor(p)), netip.IPv4Unspecified())
	o.set(optRoutes, slices.Concat(toServer, s.routes(a.subnet.Prefix, gateway, routes)))

	o.set(optDNS, packAddrs(a.subnet.DNSNameservers, false))
	o.set(optDomain, []byte(s.domain))
	o.set(optHostName, []byte(s.hostName(a.addr)))
	for _, x := range extra {
		if (x.code == optRoutes || x.code == optMicrosoftRoutes) && len(x.data) > 0 {
			x.data = slices.Concat(toServer, x.data)
		}
		o.set(x.code, x.data)
	}
	return o
}

func host(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

// route is one entry of RFC 3442's option.
func route(to netip.Prefix, by netip.Addr) []byte {
	return slices.Concat([]byte{byte(to.Bits())}, to.Masked().Addr().AsSlice()[:(to.Bits()+7)/8], by.AsSlice())
}

// routes lists those on the link first, since a guest adds them in order and the others may need them.
func (s *settings) routes(subnet netip.Prefix, gateway netip.Addr, routes []resource.Route) []byte {
	if gateway.Is4() {
		if !subnet.Contains(gateway) {
			routes = append(routes, resource.Route{Destination: host(gateway), NextHop: netip.IPv4Unspecified()})
		}
		routed := slices.ContainsFunc(routes, func(r resource.Route) bool { return r.Destination == host(s.metadata) })
		if s.metadata.IsValid() && !routed {
			routes = append(routes, resource.Route{Destination: host(s.metadata), NextHop: gateway})
		}
		routes = append(routes, resource.Route{Destination: netip.PrefixFrom(netip.IPv4Unspecified(), 0), NextHop: gateway})
	}
	var direct, others []byte
	for _, r := range routes {
		if r.NextHop.IsUnspecified() {
			direct = append(direct, route(r.Destination, r.NextHop)...)
		} else {
			others = append(others, route(r.Destination, r.NextHop)...)
		}
	}
	return append(direct, others...)
}

// addr4 returns the zero value for a field that is missing or 0.0.0.0.
func addr4(ip net.IP) netip.Addr {
	if addr, _ := netip.AddrFromSlice(ip.To4()); !addr.IsUnspecified() {
		return addr
	}
	return netip.Addr{}
}

func (s *settings) answer4(p extensions.Port, payload []byte) []byte {
	request, err := dhcpv4.FromBytes(payload)
	if err != nil || request.OpCode != dhcpv4.OpcodeBootRequest || !bytes.Equal(request.ClientHWAddr, p.MAC[:]) || addr4(request.GatewayIPAddr).IsValid() {
		return nil
	}
	leases, _ := s.leases4(p)
	if len(leases) == 0 {
		return nil
	}
	server, held := s.serverFor(p), addr4(request.ClientIPAddr)
	wanted := cmp.Or(addr4(request.RequestedIPAddress()), held)
	i := slices.IndexFunc(leases, func(l lease4) bool { return l.addr == wanted })
	own, lease := i >= 0, leases[max(i, 0)]

	kind := dhcpv4.MessageTypeAck
	switch asked, chosen := request.MessageType(), addr4(request.ServerIdentifier()); {
	case asked == dhcpv4.MessageTypeDiscover:
		kind = dhcpv4.MessageTypeOffer
	case asked == dhcpv4.MessageTypeRequest && !own:
		kind = dhcpv4.MessageTypeNak
	case asked == dhcpv4.MessageTypeRequest && (!chosen.IsValid() || chosen == server || held.IsValid()):
	case asked == dhcpv4.MessageTypeInform && held.IsValid():
	default:
		return nil
	}

	reply := &dhcpv4.DHCPv4{
		OpCode: dhcpv4.OpcodeBootReply, HWType: iana.HWTypeEthernet, TransactionID: request.TransactionID, Flags: request.Flags,
		ClientHWAddr: p.MAC[:], Options: dhcpv4.Options{optType: {byte(kind)}, optServerID: server.AsSlice()},
	}
	if id := request.Options[optClientID]; len(id) > 0 && len(id) <= maxClientID {
		reply.Options[optClientID] = id // RFC 6842
	}
	mac, to := p.MAC, lease.addr
	switch {
	case kind == dhcpv4.MessageTypeAck && held.IsValid():
		reply.ClientIPAddr, to = held.AsSlice(), held
	case kind == dhcpv4.MessageTypeNak || request.IsBroadcast():
		mac, to = broadcastMAC, broadcastIP
	}
	if kind != dhcpv4.MessageTypeNak {
		lease.fill(reply, request)
	}
	return udpFrame(mac, netip.AddrPortFrom(server, dhcpv4.ServerPort), netip.AddrPortFrom(to, dhcpv4.ClientPort), reply.ToBytes())
}

func (l lease4) fill(reply, request *dhcpv4.DHCPv4) {
	asked := func(code uint8) bool {
		return slices.Contains(request.Options.Get(dhcpv4.OptionParameterRequestList), code)
	}
	options := reply.Options
	for code, data := range l.data {
		options[uint8(code)] = data
	}
	reply.ServerIPAddr = options[optNextServer]
	delete(options, optNextServer)
	// Boot ROMs read these from the header, where each ends with a zero.
	if name := options[optServerName]; len(name) < 64 {
		reply.ServerHostName = string(name)
	}
	if file := options[optBootFile]; len(file) < 128 {
		reply.BootFileName = string(file)
	}
	if routes := options[optRoutes]; routes != nil && asked(optMicrosoftRoutes) && !asked(optRoutes) && options[optMicrosoftRoutes] == nil {
		options[optMicrosoftRoutes] = routes
		delete(options, optRoutes)
	}
	if request.MessageType() == dhcpv4.MessageTypeInform {
		delete(options, optLeaseTime)
		delete(options, optT1)
		delete(options, optT2)
	} else {
		reply.YourIPAddr = l.addr.AsSlice()
	}

	// An answer larger than the client has promised to take sheds what it did not ask for.
	limit, _ := request.MaxMessageSize()
	if request.Options.Has(dhcpv4.OptionParameterRequestList) && ipv4Size+udpSize+len(reply.ToBytes()) > max(int(limit), minPacket4) {
		for code := range options {
			if !asked(code) && (code < optLeaseTime || code > optClientID) {
				delete(options, code)
			}
		}
	}
}

// optionSet holds the options of an answer, up to the room that a packet has for them.
type optionSet struct {
	data   map[uint16][]byte
	room   int
	faults []error
}

func newOptionSet(room int) *optionSet { return &optionSet{data: map[uint16][]byte{}, room: room} }

// set replaces an option, or removes it if data is empty.
func (o *optionSet) set(code uint16, data []byte) {
	// DHCPv6 has a header of four bytes, and DHCPv4 one of two for every 255.
	size := func(b []byte) int { return len(b) + 4*((len(b)+509)/510) }
	more := size(data) - size(o.data[code])
	if more > o.room {
		o.faults = append(o.faults, fmt.Errorf("DHCP option %d is left out, as its %d bytes do not fit in the answer; shorten it or others", code, len(data)))
		return
	}
	o.room -= more
	o.data[code] = data
	if len(data) == 0 {
		delete(o.data, code)
	}
}
