package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Path is how the underlay serves one packet.
type Path struct {
	// Fate is empty if the packet may well arrive, and otherwise control.Dropped or control.Unknown, for the reason Why.
	Fate, Why string
	// Notes holds what could not be tried.
	Notes []string
}

// TryPath pings the peers, of which a packet needs one. Its size is that of the guest's IP packet, or zero for a small one.
func (h Host) TryPath(ctx context.Context, kind resource.NetworkType, peers []netip.Addr, size int) Path {
	var r report
	local := h.Config.OVS.LocalIP
	if !h.SharesNetwork() {
		return Path{}
	}
	usable := checkLocalIP(local, &r)
	if len(r.findings) > 0 {
		return Path{Fate: control.Dropped, Why: r.findings[0].Cause}
	}
	if !usable || len(peers) > maxPeers {
		return Path{Notes: append(r.unchecked, "the underlay is not tried")}
	}
	var probes []probe
	for _, peer := range peers {
		probes = append(probes, probe{peer, smallProbe})
		if size > 0 && h.Config.Agent.DontFragment {
			probes = append(probes, probe{peer, min(outerSize(size, kind, peer), maxProbe)})
		}
	}
	answered, err := ping(ctx, local, probes)
	if err != nil {
		return Path{Fate: control.Unknown, Why: "the underlay cannot be tried: " + err.Error()}
	}

	var path Path
	failed := 0
	for _, peer := range peers {
		lost := slices.IndexFunc(probes, func(p probe) bool { return p.peer == peer && !answered.Has(p) })
		switch {
		case lost < 0:
			continue
		case !answered.Has(probe{peer, smallProbe}):
			path.Fate, path.Why = control.Unknown, fmt.Sprintf(`tunnel peer %s does not answer a ping from %s; run "agentctl doctor"`, peer, local)
		default:
			path.Fate, path.Why = control.Dropped, fmt.Sprintf("the underlay to tunnel peer %s does not carry packets of %d bytes", peer, probes[lost].size)
		}
		failed++
	}
	// The receiver may be on any of them.
	if failed > 0 && failed < len(peers) {
		path.Fate = control.Unknown
	}
	return path
}
