package router

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const (
	namespaceDir = "/run/netns"
	// floatingPrefix starts the name of the namespace that takes all floating IPs of a network's distributed routers.
	floatingPrefix = "fip-"
)

var namespacePrefixes = []string{"qrouter-", "snat-", floatingPrefix}

type namespace struct {
	*netlink.Handle
	name string
}

func openNamespace(name string) (*namespace, error) {
	file, err := netns.GetFromPath(filepath.Join(namespaceDir, name))
	if err != nil {
		return nil, fmt.Errorf("namespace %s: %w", name, err)
	}
	defer func() { _ = file.Close() }()
	handle, err := netlink.NewHandleAt(file, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("namespace %s: %w; run agentctl as root", name, err)
	}
	return &namespace{handle, name}, nil
}

// device has no link if it was not found.
type device struct {
	namespace string
	link      netlink.Link
}

func (d device) String() string { return d.link.Attrs().Name }

// findDevice looks in all routers' namespaces. One that cannot be read is an error only if the device is in no other.
func findDevice(matches func(*namespace, netlink.Link) bool) (found device, err error) {
	entries, err := os.ReadDir(namespaceDir)
	if errors.Is(err, fs.ErrNotExist) {
		return found, nil
	}
	for _, entry := range entries {
		if !slices.ContainsFunc(namespacePrefixes, func(prefix string) bool { return strings.HasPrefix(entry.Name(), prefix) }) {
			continue
		}
		ns, openErr := openNamespace(entry.Name())
		if openErr != nil {
			err = openErr
			continue
		}
		links, _ := ns.LinkList() // Then it has none that we know of.
		i := slices.IndexFunc(links, func(link netlink.Link) bool { return matches(ns, link) })
		ns.Close()
		if i >= 0 {
			return device{entry.Name(), links[i]}, nil
		}
	}
	return found, err
}

// peerOf finds the other end of the veth between a distributed router and the namespace of its floating IPs.
func peerOf(d device) (device, error) {
	end, router, _ := strings.Cut(d.String(), "-")
	other, isVeth := map[string]string{"rfp": "fpr", "fpr": "rfp"}[end]
	if !isVeth {
		return device{}, nil
	}
	peer, err := findDevice(func(_ *namespace, link netlink.Link) bool { return link.Attrs().Name == other+"-"+router })
	if err == nil && peer.link == nil {
		err = fmt.Errorf("the other end of %s is in no router's namespace", d)
	}
	return peer, err
}

func isGateway(link netlink.Link) bool {
	return strings.HasPrefix(link.Attrs().Name, "qg-") || strings.HasPrefix(link.Attrs().Name, "fg-")
}

// addresses leaves out those of IPv6 for the link alone.
func (ns *namespace) addresses(link netlink.Link) (all []netip.Addr) {
	found, _ := ns.AddrList(link, netlink.FAMILY_ALL) // Then it has none that we know of.
	for _, a := range found {
		if ip, ok := netip.AddrFromSlice(a.IP); ok && (ip.Unmap().Is4() || !ip.IsLinkLocalUnicast()) {
			all = append(all, ip.Unmap())
		}
	}
	return all
}

// hasHostRoute is how the namespace of floating IPs knows one, for which it then answers ARP.
func (ns *namespace) hasHostRoute(ip netip.Addr) bool {
	if !strings.HasPrefix(ns.name, floatingPrefix) {
		return false
	}
	routes, _ := ns.RouteList(nil, netlink.FAMILY_ALL) // Then it has none that we know of.
	return slices.ContainsFunc(routes, func(r netlink.Route) bool {
		return r.Dst != nil && r.Dst.String() == netip.PrefixFrom(ip, ip.BitLen()).String()
	})
}

func (ns *namespace) route(p Packet, in netlink.Link, mark uint32) (netlink.Route, error) {
	routes, err := ns.RouteGetWithOptions(p.Dst.AsSlice(), &netlink.RouteGetOptions{IifIndex: in.Attrs().Index, SrcAddr: p.Src.AsSlice(), Mark: mark})
	if err != nil {
		return netlink.Route{}, err
	}
	if len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST && routes[0].Type != unix.RTN_LOCAL {
		return netlink.Route{}, errors.New("it has no route to one host")
	}
	return routes[0], nil
}

// neighbour returns the MAC address that the router has for a next hop or, with none, the next hop itself.
func (ns *namespace) neighbour(link netlink.Link, next netip.Addr) string {
	all, _ := ns.NeighList(link.Attrs().Index, netlink.FAMILY_ALL) // Then the router would ask.
	for _, n := range all {
		if n.IP.Equal(next.AsSlice()) && len(n.HardwareAddr) > 0 && n.State&(netlink.NUD_PERMANENT|netlink.NUD_REACHABLE) != 0 {
			return n.HardwareAddr.String()
		}
	}
	return next.String()
}
