// Package router follows the first packet of a connection through the namespaces of Neutron's L3 agent on this host.
// It asks the kernel for routes and reads the iptables rules. It sends nothing, and needs root.
package router

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

// Owner is that of a router's steps. No extension can have the name.
const Owner = "L3 agent"

// maxNamespaces bounds those that one packet crosses between two ports. A floating IP's way has two.
const maxNamespaces = 4

// Packet is what routing and iptables look at.
type Packet struct {
	Src, Dst netip.Addr
	// Protocol is "tcp", "udp", or "icmp" for an echo request.
	Protocol         string
	SrcPort, DstPort uint16
	// Size is that of the IP packet, or zero for a small one.
	Size int
}

// Crossing is a packet's way through a router.
type Crossing struct {
	Steps []control.TraceStep
	// Fate is empty if the packet leaves by a port. Otherwise Why says why it ends here.
	Fate, Why string
	// Packet is as it leaves by the port with the address OutMAC. NextHop is a MAC address if the router has one, and else an IP address.
	Packet          Packet
	OutMAC, NextHop string
}

func (c *Crossing) step(ns *namespace, table, reason string) {
	c.Steps = append(c.Steps, control.TraceStep{Flow: control.Flow{Bridge: ns.name, TableName: table, Owner: Owner}, Reason: reason})
}

// verdict is the end of a packet's way, as an error.
type verdict struct{ fate, why string }

func (v verdict) Error() string { return v.why }

func dropped(format string, args ...any) error {
	return verdict{control.Dropped, fmt.Sprintf(format, args...)}
}

// Cross follows a packet that has been delivered to the router's port with this MAC address.
func Cross(ctx context.Context, inMAC string, p Packet) Crossing {
	c := Crossing{Packet: p}
	err := c.follow(ctx, inMAC)
	if v, ended := errors.AsType[verdict](err); ended {
		c.Fate, c.Why = v.fate, v.why
	} else if err != nil {
		c.Fate, c.Why = control.Unknown, "it is delivered to a router, which cannot be followed: "+err.Error()
	}
	return c
}

func (c *Crossing) follow(ctx context.Context, inMAC string) error {
	in, err := findDevice(func(_ *namespace, link netlink.Link) bool { return link.Attrs().HardwareAddr.String() == inMAC })
	if err != nil {
		return err
	}
	if in.link == nil {
		return fmt.Errorf("no router's namespace in %s has a device with the address %s; run agentctl where the L3 agent's namespaces can be seen", namespaceDir, inMAC)
	}
	for range maxNamespaces {
		out, nextHop, err := c.crossOne(ctx, in)
		if err != nil {
			return err
		}
		in, err = peerOf(out)
		if err != nil || in.link == nil {
			c.OutMAC, c.NextHop = out.link.Attrs().HardwareAddr.String(), nextHop
			return err
		}
	}
	return dropped("it goes back and forth between the router's namespaces")
}

func (c *Crossing) crossOne(ctx context.Context, in device) (out device, nextHop string, err error) {
	ns, err := openNamespace(in.namespace)
	if err != nil {
		return out, "", err
	}
	defer ns.Close()
	if in.link.Attrs().Flags&net.FlagUp == 0 {
		return out, "", dropped("%s is down in %s", in, ns.name)
	}
	if len(ns.addresses(in.link)) == 0 {
		return out, "", fmt.Errorf("%s has no address in %s, as when the router stands by; trace with --exec to reach the active one", in, ns.name)
	}
	rules, err := readRules(ctx, ns.name, c.Packet.Dst.Is6())
	if err != nil {
		return out, "", err
	}
	f := &filter{Crossing: c, ns: ns, rules: rules, in: in.String()}
	if err := f.run("PREROUTING", "raw", "mangle", "nat"); err != nil {
		return out, "", err
	}

	route, err := ns.route(c.Packet, in.link, f.mark)
	if f.redirected || err == nil && route.Type == unix.RTN_LOCAL {
		if err := f.run("INPUT", "mangle", "filter"); err != nil {
			return out, "", err
		}
		return out, "", verdict{control.Delivered, fmt.Sprintf("to the router itself, in %s, at %s", ns.name, c.Packet.Dst)}
	}
	if err != nil {
		return out, "", dropped("%s does not route it from %s to %s: %v", ns.name, c.Packet.Src, c.Packet.Dst, err)
	}
	link, err := ns.LinkByIndex(route.LinkIndex)
	if err != nil {
		return out, "", err
	}
	out = device{ns.name, link}
	f.out = out.String()
	next := c.Packet.Dst
	if gateway, ok := netip.AddrFromSlice(route.Gw); ok {
		next = gateway.Unmap()
	}
	c.step(ns, "route", fmt.Sprintf("routed from %s out of %s, to %s", in, out, next))
	if mtu := link.Attrs().MTU; c.Packet.Size > mtu {
		return out, "", dropped("it has %d bytes, and %s in %s has MTU %d", c.Packet.Size, out, ns.name, mtu)
	}
	if err := f.run("FORWARD", "mangle", "filter"); err != nil {
		return out, "", err
	}
	return out, ns.neighbour(link, next), f.run("POSTROUTING", "mangle", "nat")
}

// FindFloating returns the MAC address of the port by which a router on this host takes packets for one of its outer
// addresses, such as a floating IP. It is empty if there is none, or if the namespaces cannot be read.
func FindFloating(ip netip.Addr) string {
	found, _ := findDevice(func(ns *namespace, link netlink.Link) bool {
		return isGateway(link) && (slices.Contains(ns.addresses(link), ip) || ns.hasHostRoute(ip))
	})
	if found.link == nil {
		return ""
	}
	return found.link.Attrs().HardwareAddr.String()
}
