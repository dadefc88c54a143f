package doctor

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// errNoLocalIP is part of the error of FindLocalIP, which ends with the remedy.
var errNoLocalIP = errors.New("no interface of this host has the address")

// FindLocalIP returns the index of the interface that has the tunnels' address.
func FindLocalIP(ip netip.Addr) (int, error) {
	all, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return 0, fmt.Errorf("looking for [ovs] local_ip: %w", err)
	}
	i := slices.IndexFunc(all, func(a netlink.Addr) bool { return a.IP.Equal(ip.AsSlice()) })
	if i < 0 {
		return 0, fmt.Errorf("[ovs] local_ip: %w %s; assign it, or correct the option", errNoLocalIP, ip)
	}
	return all[i].LinkIndex, nil
}

// HasDevice reports whether the agent's network namespace has an interface.
func HasDevice(name string) bool {
	_, err := netlink.LinkByName(name)
	return err == nil
}

// SharesNetwork reports whether the switch uses the devices, addresses and connections that the agent sees. The dummy datapath does not.
func (h Host) SharesNetwork() bool { return HasDevice(h.Switch.Bridges[0].Name) }

// HasAddress reports whether the host has an address on an interface, other than a link-local one.
func HasAddress(name string) bool {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return false
	}
	all, _ := netlink.AddrList(link, netlink.FAMILY_ALL) // Then it has none that we know of.
	return slices.ContainsFunc(all, func(a netlink.Addr) bool { return a.IP.IsGlobalUnicast() })
}
