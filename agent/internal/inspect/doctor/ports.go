package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// slowBuild is how long a port may be on its way to being wired.
const slowBuild = 10 * time.Second

// network is one that has ACTIVE ports here.
type network struct {
	id      string
	segment resource.Segment
	// mtu is the Source's or, failing that, the largest of its ports'. It is zero if neither is known.
	mtu int
}

// networks is by id.
func (h Host) networks() map[string]network {
	all := map[string]network{}
	for _, p := range h.Ports {
		if p.State != control.PortActive || p.Binding.State != source.Bound {
			continue
		}
		id := p.Binding.Port.NetworkID
		link, _ := h.Links.One(p.Interface)
		all[id] = network{id, p.Binding.Port.Segment, cmp.Or(p.Binding.Related.Network.MTU, max(all[id].mtu, link.MTU))}
	}
	return all
}

func (h Host) checkPorts(ctx context.Context, r *report) {
	networks := h.networks()
	for _, p := range h.Ports {
		if p.State != control.PortActive {
			// The agent logs these itself, and counts them by state.
			if !h.passive {
				checkUnwired(p, r)
			}
			continue
		}
		link, _ := h.Links.One(p.Interface)
		if link.State == vswitch.LinkDown {
			reportLinkDown(p, link, r)
		}
		if n := networks[p.Binding.Port.NetworkID]; link.MTU != 0 && link.MTU < n.mtu {
			r.fault(fmt.Sprintf("port %s, on %s, has MTU %d, and network %s has %d", p.ID, p.Interface, link.MTU, n.id, n.mtu),
				"give all of the network's guests its MTU, as a hard reboot does")
		}
	}
	unknown := 0
	for _, n := range networks {
		if n.mtu == 0 {
			unknown++
		}
	}
	if unknown > 0 {
		r.skip("the MTU of %d network(s), which no interface on this host shows", unknown)
	}
	for _, id := range h.unplugged(ctx, r) {
		r.notice(fmt.Sprintf("port %s is bound to this host, and not plugged in", id), "if its guest should run, see the log of nova-compute, or of whatever plugs it")
	}
}

// unplugged also asks the server, as the agent hears only of the ports that have changed since its start.
func (h Host) unplugged(ctx context.Context, r *report) []string {
	ids := set.Of[string]()
	if labeller, ok := h.Source.(source.Labeller); ok {
		ids.Add(labeller.Unplugged()...)
	}
	if directory, ok := h.Source.(source.Directory); ok && !h.passive {
		notUp, err := directory.NotUp(ctx)
		if err != nil {
			r.skip("ports that were bound here before the agent's start: %v", err)
		}
		ids.Add(notUp...)
	}
	for _, p := range h.Ports {
		delete(ids, p.ID)
	}
	return set.Sorted(ids)
}

func reportLinkDown(p Port, link vswitch.Link, r *report) {
	cause := fmt.Sprintf("the link of port %s, on %s, is down", p.ID, p.Interface)
	const remedy = "see that its guest runs, and that the interface is up at both ends"
	// It is so for a vhost-user or hybrid guest that is shut off, on one host of a migration, and for a router that stands by.
	if strings.HasPrefix(link.Type, "dpdkvhostuser") || link.Error != "" || p.Binding.Migrating || strings.HasPrefix(p.Binding.Port.DeviceOwner, "network:") {
		r.notice(cause, remedy)
	} else {
		r.fault(cause, remedy)
	}
}

func checkUnwired(p Port, r *report) {
	cause := fmt.Sprintf("port %s is %s: %s", p.ID, p.State, p.Reason)
	remedy := fmt.Sprintf(`see "agentctl ports %s"`, p.ID)
	disabled := p.Binding.State == source.Bound && !p.Binding.Port.AdminStateUp
	// A guest that is shut off leaves a port with no device.
	if disabled || p.OFPort < 0 {
		r.notice(cause, remedy)
	} else if p.State != control.PortBuild || p.InState > slowBuild {
		r.fault(cause, remedy)
	}
}
