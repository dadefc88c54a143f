package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/rpc/resource"
)

// maxPeers keeps the pings well within the kernel's table of neighbours.
const maxPeers = 256

// outerSize is the size of the IP packet that carries a guest's.
func outerSize(inner int, kind resource.NetworkType, peer netip.Addr) int {
	const ethernet, gre, udpAndVNI = 14, 8, 16
	if kind == resource.GRE {
		return ipHeader(peer) + gre + ethernet + inner
	}
	return ipHeader(peer) + udpAndVNI + ethernet + inner
}

// need is what the networks in use ask of a peer.
type need struct {
	// size is that of their largest packet, or zero if that does not matter or is not known.
	size int
	// hasPorts is false for a peer that is known only as part of the mesh, and may be a host that has been retired.
	hasPorts bool
}

func (h Host) peers() map[netip.Addr]need {
	needs := map[netip.Addr]need{}
	for _, n := range h.networks() {
		if !n.segment.Type.Tunneled() {
			continue
		}
		flood := h.Source.Remotes(n.id).Flood
		peers := flood
		if len(flood) == 0 && !h.Config.Agent.L2Population {
			peers, _ = h.Source.Peers(n.segment.Type)
			peers = slices.DeleteFunc(slices.Clone(peers), func(peer netip.Addr) bool { return peer == h.Config.OVS.LocalIP })
		}
		for _, peer := range peers {
			size := 0
			if n.mtu != 0 && h.Config.Agent.DontFragment {
				size = min(outerSize(n.mtu, n.segment.Type, peer), maxProbe)
			}
			needs[peer] = need{max(needs[peer].size, size), needs[peer].hasPorts || len(flood) > 0}
		}
	}
	return needs
}

func (h Host) checkUnderlay(ctx context.Context, r *report) {
	local := h.Config.OVS.LocalIP
	if len(h.Config.Agent.TunnelTypes) == 0 {
		return
	}
	if !h.SharesNetwork() {
		r.skip("the underlay, as the switch's devices are not in the agent's network namespace")
		return
	}
	if usable := checkLocalIP(local, r); !usable || h.passive {
		return
	}
	needs := h.peers()
	peers := slices.SortedFunc(maps.Keys(needs), netip.Addr.Compare)
	if len(peers) > maxPeers {
		r.skip("the last %d of %d tunnel peers", len(peers)-maxPeers, len(peers))
		peers = peers[:maxPeers]
	}
	var large []probe
	for _, peer := range checkReach(ctx, local, peers, needs, r) {
		if size := needs[peer].size; size > smallProbe {
			large = append(large, probe{peer, size})
		}
	}
	checkSizes(ctx, local, large, r)
}

// checkReach returns the peers that answer.
func checkReach(ctx context.Context, local netip.Addr, peers []netip.Addr, needs map[netip.Addr]need, r *report) (reached []netip.Addr) {
	var probes []probe
	for _, peer := range peers {
		probes = append(probes, probe{peer, smallProbe})
	}
	answered, err := ping(ctx, local, probes)
	if err != nil {
		r.skip("the tunnel peers: %v", err)
		return nil
	}
	if len(answered) == 0 && len(peers) > 1 {
		r.fault(fmt.Sprintf("none of %d tunnel peers answers a ping from %s", len(peers), local), "check this host's cable and routes on the underlay, and that ICMP echo is allowed")
		return nil
	}
	const remedy = "check that host and the underlay to it, and that ICMP echo is allowed"
	for _, p := range probes {
		cause := fmt.Sprintf("tunnel peer %s does not answer a ping from %s", p.peer, local)
		switch {
		case answered.Has(p):
			reached = append(reached, p.peer)
		case needs[p.peer].hasPorts || len(answered) == 0:
			r.fault(cause, remedy)
		default:
			r.notice(cause, "unless it has been retired, "+remedy)
		}
	}
	return reached
}

func checkSizes(ctx context.Context, local netip.Addr, probes []probe, r *report) {
	answered, err := ping(ctx, local, probes)
	if err != nil {
		r.skip("the underlay's MTU: %v", err)
		return
	}
	for _, p := range probes {
		if !answered.Has(p) {
			r.fault(fmt.Sprintf("the underlay to tunnel peer %s does not carry packets of %d bytes, which its networks need", p.peer, p.size),
				fmt.Sprintf("raise the underlay's MTU to %d at both hosts and between them, or lower the networks' MTU", p.size))
		}
	}
}

// checkLocalIP reports whether the host can send from it.
func checkLocalIP(local netip.Addr, r *report) bool {
	index, err := FindLocalIP(local)
	if errors.Is(err, errNoLocalIP) {
		r.fault(fmt.Sprintf("no interface has local_ip %s, so no tunnel works", local), "assign the address again")
		return false
	}
	device, deviceErr := net.InterfaceByIndex(index)
	if err != nil || deviceErr != nil {
		r.skip("local_ip and the tunnel peers: %v", cmp.Or(err, deviceErr))
		return false
	}
	if device.Flags&net.FlagRunning == 0 {
		r.fault(fmt.Sprintf("%s, which has local_ip %s, is down", device.Name, local), fmt.Sprintf(`run "ip link set %s up", and check its cable`, device.Name))
		return false
	}
	return true
}
