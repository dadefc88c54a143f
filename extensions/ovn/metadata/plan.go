package metadata

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"
)

// plan is what one network's namespace should hold.
type plan struct {
	// port is the name of the network's metadata port.
	port string
	mac  mac
	// mtu is 0 to leave it alone.
	mtu       int
	addresses []netip.Prefix
	listen    []netip.Addr
	pins      pins
}

func (p plan) sameLink(q plan) bool {
	return p.mac == q.mac && p.mtu == q.mtu && slices.Equal(p.addresses, q.addresses) && slices.Equal(p.listen, q.listen)
}

var (
	errNoGuest        = errors.New("it has no guest on this host")
	errNoMetadataPort = errors.New("it has no metadata port with a MAC")
)

// minIPv6MTU is the MTU below which the kernel takes IPv6 off a device.
const minIPv6MTU = 1280

// plan returns errNoGuest or errNoMetadataPort for a network that should have no namespace.
func (d *directory) plan(network string, s *settings, ipv6 bool) (plan, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	dp, err := d.find(network)
	switch {
	case dp == nil:
		return plan{}, cmp.Or(err, errNoGuest)
	case len(dp.localports) == 0:
		return plan{}, errNoMetadataPort
	}
	row := slices.MinFunc(slices.Collect(maps.Values(dp.localports)), func(a, b *port) int {
		return cmp.Or(b.row.metadataRank()-a.row.metadataRank(), cmp.Compare(a.row.LogicalPort, b.row.LogicalPort))
	}).row
	m, ok := row.firstMAC()
	if !ok {
		return plan{}, errNoMetadataPort
	}
	p := plan{port: row.LogicalPort, mac: m, mtu: max(row.MTU, 0), listen: []netip.Addr{s.listen4}, pins: pins{}}
	ipv6 = ipv6 && (p.mtu == 0 || p.mtu >= minIPv6MTU)

	serve6 := false
	for _, guest := range dp.guests {
		for address, m := range guest.row.addresses() {
			if address.Is6() && !ipv6 {
				continue
			}
			serve6 = serve6 || address.Is6() && !address.IsLinkLocalUnicast() && s.listen6.IsValid()
			// Of two ports with one address, neither is served; the choice only has to be steady.
			if old, taken := p.pins[address]; s.pinNeighbours && (!taken || slices.Compare(m[:], old[:]) < 0) {
				p.pins[address] = m
			}
		}
	}
	if serve6 {
		p.listen = append(p.listen, s.listen6)
	}
	for _, prefix := range row.cidrs() {
		if prefix.Addr().Is4() || serve6 {
			p.addresses = append(p.addresses, prefix)
		}
	}
	for _, address := range p.listen {
		p.addresses = append(p.addresses, netip.PrefixFrom(address, address.BitLen()))
	}
	if ipv6 {
		p.addresses = append(p.addresses, netip.PrefixFrom(m.linkLocal(), 64))
	}
	return p, nil
}
