package topology

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/ovs/owned"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// ensureRows plans the rows of the bridges and their links. Its error names the bridges that are missing.
func (t *Topology) ensureRows(tx *vswitch.Tx) error {
	var errs []error
	datapathIDs := set.Of[string]()
	t.planMark()
	for _, br := range slices.Backward(t.All) {
		row, exists := t.opts.DB.Bridge(br.name)
		if !exists && br.Role == pipeline.Physical {
			errs = append(errs, fmt.Errorf("physical bridge %s is gone; create it again", br.name))
			continue
		}
		spec := t.bridgeSpec(br)
		// A bridge that dials its controller is known only by this id, and bridges on one NIC get the same.
		if t.opts.Controller != "" && row.DatapathID != "" && datapathIDs.Has(row.DatapathID) {
			h := fnv.New64a()
			_, _ = h.Write([]byte(br.name + row.DatapathID)) // A hash never fails to write.
			spec.OtherConfig["datapath-id"] = fmt.Sprintf("%016x", h.Sum64())
		}
		datapathIDs.Add(row.DatapathID)
		tx.EnsureBridge(spec)
		tx.SetBridgeExternalID(br.name, pipeline.RoleKey, string(br.Role))
		for key, value := range t.Owners.Records.ExternalIDs() {
			tx.SetBridgeExternalID(br.name, key, value)
		}
		if br.owner != "" {
			tx.SetBridgeExternalID(br.name, owned.Key, br.owner)
			continue
		}
		if br == t.Tun {
			t.ensureTunnelPorts(tx)
		}
		if br != t.Int {
			t.ensureLink(tx, br)
			continue
		}
		if t.mark.planned != "" {
			tx.SetBridgeExternalID(br.name, markKey, t.mark.planned)
		}
		for key, value := range t.intExternalIDs {
			tx.SetBridgeExternalID(br.name, key, value)
		}
	}
	return errors.Join(errs...)
}

func (t *Topology) bridgeSpec(br *Bridge) vswitch.BridgeSpec {
	ovs := t.opts.Config.OVS
	spec := vswitch.BridgeSpec{
		Name: br.name, Create: br.Role != pipeline.Physical, DatapathType: ovs.DatapathType,
		// 1.0 is what ovs-ofctl speaks unless told otherwise, and 1.3 is the Python agent's.
		Protocols:  []string{"OpenFlow10", "OpenFlow13", "OpenFlow14"},
		Controller: t.opts.Controller, InactivityProbe: ovs.OFInactivityProbe,
		OtherConfig: map[string]string{macTableSizeKey: strconv.Itoa(ovs.BridgeMACTableSize)},
	}
	if br == t.Int && t.mark.planned != "" {
		spec.OtherConfig[macTableSizeKey] = seal + spec.OtherConfig[macTableSizeKey]
	}
	if br == t.Int {
		// After a hand-back, the Python agent gets its extensions' packets only as a primary controller.
		spec.PrimaryController = t.writable
		spec.McastSnooping = &ovs.IGMPSnooping
		spec.OtherConfig["mcast-snooping-disable-flood-unregistered"] = strconv.FormatBool(!ovs.IGMPFloodUnregistered)
	}
	return spec
}

func (t *Topology) ensureLink(tx *vswitch.Tx, br *Bridge) {
	ovs := t.opts.Config.OVS
	outerEnd := t.patchSpec(br.name, br.outerEnd, br.intEnd, br.mayConnect)
	if br.Role == pipeline.Physical {
		outerEnd.OFPortRequest = t.physicalPatchNumber(br)
	}
	tx.EnsurePort(outerEnd)
	intEnd := t.patchSpec(t.Int.name, br.intEnd, br.outerEnd, br.mayConnect)
	intEnd.OtherConfig = map[string]string{
		"mcast-snooping-flood":         strconv.FormatBool(ovs.IGMPFlood),
		"mcast-snooping-flood-reports": strconv.FormatBool(ovs.IGMPFloodReports),
	}
	tx.EnsurePort(intEnd)
}

// newPatchNumber is above those that the switch hands out, and those that operators tend to ask for.
const newPatchNumber = 65000

// physicalPatchNumber is the ofport that a physical bridge's end of the link asks for. The switch renumbers a port
// that asks for none when an uplink asks for its number, and until our flows have followed, local VLANs would reach the wire.
func (t *Topology) physicalPatchNumber(br *Bridge) int {
	row, _ := t.opts.DB.Port(br.outerEnd.name)
	if row.Bridge != br.name {
		return newPatchNumber
	}
	return cmp.Or(row.OFPortRequest, max(row.OFPort, 0))
}

// patchSpec connects an end to its peer once that is safe, and never disconnects one.
func (t *Topology) patchSpec(bridge string, end, peer patch, mayConnect bool) vswitch.PortSpec {
	row, exists := t.opts.DB.Port(end.name)
	target := noPeer
	if exists && row.Bridge == bridge && (mayConnect || row.Options["peer"] == peer.name) {
		target = peer.name
	}
	return vswitch.PortSpec{Bridge: bridge, Name: end.name, Type: "patch", Options: map[string]string{"peer": target}}
}
