package rpcloop

import (
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

const (
	// maxNameLength is Linux's limit on the name of a device.
	maxNameLength = 15
	// noPeer keeps a new patch port unconnected until the flows that guard it are in.
	noPeer = "nonexistent-peer"
)

// bridge is a bridge whose flows we manage.
type bridge struct {
	*flowmgr.Bridge
	name string
	role pipeline.Role
	// near is the end of the link to br-int that is on this bridge, and far the one on br-int.
	near, far patch
	// guarded is true once the base flows of both bridges cover the link's present ports.
	guarded bool
	// held is true while the flows of the Python agent are left in charge.
	held bool
	// cfg is the OVSDB configuration with our last write to its link or its tunnel ports.
	cfg int

	wasConnected bool
	connections  uint64
}

type patch struct {
	name string
	// port is 0 while the switch has no such port.
	port flow.OFPort
}

func (br *bridge) linked() bool { return br.near.port != 0 && br.far.port != 0 }

func (l *Loop) outerBridges() []*bridge { return l.bridges[:len(l.bridges)-1] }

// listBridges works out the bridges from the configuration. We create no physical bridge, since only the
// operator knows its uplink.
func (l *Loop) listBridges() error {
	ovs := l.Config.OVS
	var errs []error
	for _, m := range ovs.BridgeMappings {
		if _, exists := l.DB.Bridge(m.Bridge); !exists {
			errs = append(errs, fmt.Errorf("[ovs] bridge_mappings: bridge %s of physical network %s does not exist; "+
				"create it with \"ovs-vsctl add-br %s\", or correct the mapping", m.Bridge, m.PhysicalNetwork, m.Bridge))
		}
		br := &bridge{
			name: m.Bridge, role: pipeline.Physical,
			near: patch{name: patchName("phy-", m.Bridge)}, far: patch{name: patchName("int-", m.Bridge)},
		}
		l.bridges, l.physical[m.PhysicalNetwork] = append(l.bridges, br), br
	}
	if len(l.Config.Agent.TunnelTypes) > 0 {
		l.brTun = &bridge{
			name: ovs.TunnelBridge, role: pipeline.Tunnel,
			near: patch{name: ovs.TunPeerPatchPort}, far: patch{name: ovs.IntPeerPatchPort},
		}
		l.bridges = append(l.bridges, l.brTun)
	}
	l.brInt = &bridge{name: ovs.IntegrationBridge, role: pipeline.Integration}
	l.bridges = append(l.bridges, l.brInt)
	return errors.Join(errs...)
}

// patchName shortens a long name just as Neutron does, so that both agents use the same ports.
func patchName(prefix, bridge string) string {
	const hashDigits = 6
	if len(prefix)+len(bridge) <= maxNameLength {
		return prefix + bridge
	}
	sum := sha1.Sum([]byte(bridge))
	return prefix + bridge[:maxNameLength-len(prefix)-hashDigits] + hex.EncodeToString(sum[:])[:hashDigits]
}

func (l *Loop) isOurPatch(name string) bool {
	return slices.ContainsFunc(l.outerBridges(), func(br *bridge) bool { return br.near.name == name || br.far.name == name })
}

// isLeftoverPatch recognises br-int's end of a link that is no longer configured. The bridge behind it
// still translates local VLANs that will come to mean other networks, so the link has to go.
func (l *Loop) isLeftoverPatch(row vswitch.Port) bool {
	if row.Type != "patch" {
		return false
	}
	suffix, isInt := strings.CutPrefix(row.Name, "int-")
	peer := row.Options["peer"]
	return row.Name == l.Config.OVS.IntPeerPatchPort || isInt && (peer == "phy-"+suffix || peer == noPeer)
}

// ensureBridges plans the rows of the bridges and their links. It returns the bridges that are missing.
func (l *Loop) ensureBridges(tx *vswitch.Tx) error {
	var errs []error
	datapathIDs := set[string]{}
	for _, br := range slices.Backward(l.bridges) {
		row, exists := l.DB.Bridge(br.name)
		if !exists && br.role == pipeline.Physical {
			errs = append(errs, fmt.Errorf("physical bridge %s is gone; create it again", br.name))
			continue
		}
		spec := l.bridgeSpec(br)
		// A bridge that dials its controller is known only by this id, and bridges on one NIC get the same.
		if l.Controller != "" && row.DatapathID != "" && datapathIDs.has(row.DatapathID) {
			h := fnv.New64a()
			_, _ = h.Write([]byte(br.name + row.DatapathID)) // A hash never fails to write.
			spec.OtherConfig["datapath-id"] = fmt.Sprintf("%016x", h.Sum64())
		}
		datapathIDs.add(row.DatapathID)
		tx.EnsureBridge(spec)
		tx.SetBridgeExternalID(br.name, pipeline.RoleKey, string(br.role))
		for key, value := range l.records.ExternalIDs() {
			tx.SetBridgeExternalID(br.name, key, value)
		}
		if br == l.brInt {
			for key, value := range l.allotments {
				tx.SetBridgeExternalID(br.name, key, value)
			}
		} else {
			tx.EnsurePort(l.patchSpec(br.name, br.near, br.far, br.guarded))
			far := l.patchSpec(l.brInt.name, br.far, br.near, br.guarded)
			far.OtherConfig = map[string]string{
				"mcast-snooping-flood":         strconv.FormatBool(l.Config.OVS.IGMPFlood),
				"mcast-snooping-flood-reports": strconv.FormatBool(l.Config.OVS.IGMPFloodReports),
			}
			tx.EnsurePort(far)
		}
	}
	return errors.Join(errs...)
}

func (l *Loop) bridgeSpec(br *bridge) vswitch.BridgeSpec {
	ovs := l.Config.OVS
	spec := vswitch.BridgeSpec{
		Name: br.name, Create: br.role != pipeline.Physical, DatapathType: ovs.DatapathType,
		// 1.0 is what ovs-ofctl speaks unless told otherwise, and 1.3 is the Python agent's.
		Protocols:  []string{"OpenFlow10", "OpenFlow13", "OpenFlow14"},
		Controller: l.Controller, InactivityProbe: ovs.OFInactivityProbe,
		OtherConfig: map[string]string{"mac-table-size": strconv.Itoa(ovs.BridgeMACTableSize)},
	}
	if br == l.brInt {
		// After a hand-back, the Python agent gets its extensions' packets only as a primary controller.
		spec.PrimaryController = l.released
		spec.McastSnooping = &ovs.IGMPSnooping
		spec.OtherConfig["mcast-snooping-disable-flood-unregistered"] = strconv.FormatBool(!ovs.IGMPFloodUnregistered)
	}
	return spec
}

// patchSpec connects an end to its peer once that is safe, and never disconnects one.
func (l *Loop) patchSpec(bridge string, end, peer patch, guarded bool) vswitch.PortSpec {
	row, exists := l.DB.Port(end.name)
	target := noPeer
	if exists && row.Bridge == bridge && (guarded || row.Options["peer"] == peer.name) {
		target = peer.name
	}
	return vswitch.PortSpec{Bridge: bridge, Name: end.name, Type: "patch", Options: map[string]string{"peer": target}}
}

// linkBridges keeps the bridges, their links and their base flows right.
func (l *Loop) linkBridges(w *work) {
	if !l.dirty.topology {
		return
	}
	l.dirty.topology, l.dirty.base = false, true
	again := func() { l.dirty.topology = true }

	var toTunnel flow.OFPort
	var toPhysical []flow.OFPort
	covered := set[*bridge]{}
	for _, br := range l.outerBridges() {
		l.readLink(br)
		base := forwarding.PhysicalBase(br.near.port)
		if br == l.brTun {
			base, toTunnel = forwarding.TunnelBase(br.near.port, l.Config.Agent.ARPResponder), br.far.port
		} else if br.far.port != 0 {
			toPhysical = append(toPhysical, br.far.port)
		}
		w.write(br, func(c *flowmgr.Change) error {
			return errors.Join(c.Set(l.forwardingOwner, cookie.Scope{}, base), l.routers.setBase(c, br))
		}, func(err error) {
			l.flowOutcome("base flows of "+br.name, err, again)
			if err == nil {
				covered.add(br)
			}
		})
	}
	w.write(l.brInt, func(c *flowmgr.Change) error {
		return errors.Join(
			c.Set(l.forwardingOwner, cookie.Scope{}, forwarding.IntegrationBase(toTunnel, toPhysical)),
			c.Set(l.forwardingOwner, stagesScope, l.hooks.Flows()),
			l.routers.setBase(c, l.brInt))
	}, func(err error) {
		l.flowOutcome("base flows of "+l.brInt.name, err, again)
		for br := range covered {
			if err == nil && br.linked() && !br.guarded && !br.held && !l.brInt.held {
				br.guarded = true
				l.markNetworks(func(n *network) bool { return n.bridge == br })
				again()
				l.inbox.bell.Ring()
			}
		}
	})
	l.releaseBridges(w)

	missing := l.ensureBridges(w.before.Tx)
	w.before.then(func(cfg int, err error) {
		for _, br := range l.bridges {
			br.cfg = max(br.cfg, cfg)
		}
		l.outcome("bridge set-up", errors.Join(missing, err), again)
	})
}

// readLink notes the port numbers of a link, and has whatever names them made again if they changed.
func (l *Loop) readLink(br *bridge) {
	near, far := l.ofport(br.name, br.near.name), l.ofport(l.brInt.name, br.far.name)
	if near != br.near.port || far != br.far.port {
		br.near.port, br.far.port, br.guarded = near, far, false
		l.switching.Invalidate()
		l.markNetworks(func(n *network) bool { return n.bridge == br })
	}
}

func (l *Loop) ofport(bridge, name string) flow.OFPort {
	if row, ok := l.DB.Port(name); ok && row.Bridge == bridge && row.OFPort > 0 {
		return flow.OFPort(row.OFPort)
	}
	return 0
}

// flowOutcome is outcome for a write of flows. A bridge that is away has its own line in log and status.
func (l *Loop) flowOutcome(what string, err error, retry func()) {
	if errors.Is(err, flowmgr.ErrDisconnected) {
		l.retries[what] = retry
		return
	}
	l.outcome(what, err, retry)
}
