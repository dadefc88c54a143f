package topology

import (
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

const (
	// MaxNameLength is Linux's limit on the name of a device.
	MaxNameLength = 15
	// noPeer keeps a new patch port unconnected until the flows that cover it are in.
	noPeer = "nonexistent-peer"
)

// patch is one end of the link between br-int and an outer bridge.
type patch struct {
	name string
	// ofport is 0 while the switch has no such port.
	ofport flow.OFPort
}

// patchName shortens a long name just as Neutron does, so that both agents use the same ports.
func patchName(prefix, bridge string) string {
	const hashDigits = 6
	if len(prefix)+len(bridge) <= MaxNameLength {
		return prefix + bridge
	}
	sum := sha1.Sum([]byte(bridge))
	return prefix + bridge[:MaxNameLength-len(prefix)-hashDigits] + hex.EncodeToString(sum[:])[:hashDigits]
}

// OuterPatch returns an outer bridge's patch port towards br-int, or 0 if there is none.
func (br *Bridge) OuterPatch() flow.OFPort { return br.outerEnd.ofport }

// IntPatch returns br-int's patch port towards an outer bridge, or 0 if there is none.
func (br *Bridge) IntPatch() flow.OFPort { return br.intEnd.ofport }

// HasPatchPorts reports whether both ends of the link exist. They may not be connected yet.
func (br *Bridge) HasPatchPorts() bool { return br.OuterPatch() != 0 && br.IntPatch() != 0 }

// Linked reports whether a link may carry traffic. During a takeover, the Python agent's flows cover it.
func (t *Topology) Linked(br *Bridge) bool {
	return br.mayConnect || br.HasPatchPorts() && t.Int.python
}

// Invalidate has the rows and base flows of all bridges checked in the next Sync.
func (t *Topology) Invalidate() { t.dirty = true }

// Scan takes note of any row that has changed, and reports whether it is one of our patch or tunnel ports.
func (t *Topology) Scan(name string, row vswitch.Port) (ours bool) {
	t.ofports.scan(name, row)
	ours = t.IsLink(name) || t.Tun != nil && isTunnelPort(name)
	if ours {
		t.Invalidate()
	}
	return ours
}

// IsLink reports whether a name is that of one of our patch ports. Anyone may call it.
func (t *Topology) IsLink(name string) bool {
	return slices.ContainsFunc(t.Outer(), func(br *Bridge) bool { return br.outerEnd.name == name || br.intEnd.name == name })
}

// IsLeftoverPatch recognises br-int's end of a link that is no longer configured. The bridge behind it
// still translates local VLANs that will come to mean other networks, so the link has to go.
func (t *Topology) IsLeftoverPatch(row vswitch.Port) bool {
	if row.Type != "patch" {
		return false
	}
	suffix, isInt := strings.CutPrefix(row.Name, "int-")
	peer := row.Options["peer"]
	return row.Name == t.opts.Config.OVS.IntPeerPatchPort || isInt && (peer == "phy-"+suffix || peer == noPeer)
}

// Sync keeps the bridges, their links and their base flows right, and reports whether it looked at them.
func (t *Topology) Sync(w *reconcile.Writes) (checked bool) {
	if !t.dirty && t.mark.planned == t.wantedMark() {
		return false
	}
	t.dirty = false
	for _, br := range t.Outer() {
		t.readLink(br)
	}
	t.readTunnelPorts()
	t.writeBaseFlows(w)
	t.enableWrites(w)

	missing := t.ensureRows(w.Before.Tx)
	w.Before.Then(func(cfg int, err error) {
		for _, br := range t.All {
			br.Wrote(cfg)
		}
		t.opts.Tasks.Done("bridge set-up", errors.Join(missing, err), t.Invalidate)
	})
	return true
}

func (t *Topology) readLink(br *Bridge) {
	outerEnd := t.ofport(br.name, br.outerEnd.name)
	intEnd := t.ofport(t.Int.name, br.intEnd.name)
	if outerEnd == br.OuterPatch() && intEnd == br.IntPatch() {
		return
	}
	br.outerEnd.ofport = outerEnd
	br.intEnd.ofport = intEnd
	br.mayConnect = false
	t.opts.OnRenumbered(br)
}

func (t *Topology) ofport(bridge, name string) flow.OFPort {
	if row, ok := t.opts.DB.Port(name); ok && row.Bridge == bridge && row.OFPort > 0 {
		return flow.OFPort(row.OFPort)
	}
	return 0
}

// writeBaseFlows lets a link be connected once both of its bridges have acknowledged theirs.
func (t *Topology) writeBaseFlows(w *reconcile.Writes) {
	write := func(br *Bridge, base []flow.Flow, acknowledged func()) {
		edit := func(c *flowmgr.Change) error {
			return errors.Join(c.Set(t.Owners.Forwarding, cookie.Scope{}, base), t.opts.BaseFlows(c, br))
		}
		w.Flows(br.Bridge, edit, func(err error) {
			t.opts.Tasks.FlowsDone("base flows of "+br.name, err, t.Invalidate)
			if err == nil {
				acknowledged()
			}
		})
	}

	var toTunnel flow.OFPort
	var toPhysical []flow.OFPort
	var written []*Bridge
	for _, br := range t.Outer() {
		base := forwarding.PhysicalBase(br.OuterPatch())
		if br == t.Tun {
			base = forwarding.TunnelBase(br.OuterPatch(), t.opts.Config.Agent.ARPResponder)
			base = append(base, forwarding.TunnelEntries(t.tunnels())...)
			toTunnel = br.IntPatch()
		} else if br.IntPatch() != 0 {
			toPhysical = append(toPhysical, br.IntPatch())
		}
		write(br, base, func() { written = append(written, br) })
	}
	write(t.Int, forwarding.IntegrationBase(toTunnel, toPhysical), func() {
		for _, br := range written {
			t.connect(br)
		}
	})
}

// connect has the next pass connect a link.
func (t *Topology) connect(br *Bridge) {
	if br.mayConnect || !br.HasPatchPorts() || br.python || t.Int.python {
		return
	}
	br.mayConnect = true
	t.opts.OnLinked(br)
	t.Invalidate()
	t.opts.Bell.Ring()
}
