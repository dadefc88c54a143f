package ownrows

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/reconcile"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/ovs/owned"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

var (
	// deadTrunk keeps NORMAL on the agent's bridges away from a port, in both directions.
	deadTrunk = vswitch.VLANSpec{Tag: int(pipeline.DeadVLAN), Mode: "trunk", Trunks: []int{int(pipeline.DeadVLAN)}}
	// deadAccess is for a mirror's output, which takes nothing in. A trunk would tag its copies.
	deadAccess = vswitch.VLANSpec{Tag: int(pipeline.DeadVLAN), Mode: "access"}
)

// Scan takes note of any row that has changed, and reports whether it is an extension's.
func (k *Keeper) Scan(name string, row vswitch.Port) (isOwned bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, wanted := k.ports[name]
	_, wasOwned := k.found[name]
	delete(k.found, name)
	owner := row.ExternalIDs[owned.Key]
	isOwned = owner != "" && row.ExternalIDs[pipeline.PortIDKey] == ""
	if isOwned {
		k.found[name] = owner
	}
	// Any port may be one that is mirrored.
	if wanted || wasOwned || isOwned || len(k.mirrors) > 0 {
		k.version++
	}
	return isOwned
}

// Invalidate has all rows checked in the next Sync.
func (k *Keeper) Invalidate() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.version++
}

// Sync plans what differs.
func (k *Keeper) Sync(w *reconcile.Writes, tasks *reconcile.Tasks) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.planned == k.version {
		return
	}
	version := k.version
	k.planned = version
	k.problems = map[string][]string{}
	tx := w.Before.Tx
	k.planMirrors(tx, k.planPorts(tx))
	k.planRemovals(tx)
	w.Before.Then(func(cfg int, err error) {
		tasks.Done("ports and mirrors of extensions", err, k.Invalidate)
		k.mu.Lock()
		defer k.mu.Unlock()
		k.tried = version
		k.cfg = max(k.cfg, cfg)
		k.written.Send()
	})
}

func (k *Keeper) fail(owner, row string, err error) {
	k.problems[owner] = append(k.problems[owner], row+": "+err.Error())
}

// joinsNetworks reports whether a tunnel port leads to a peer that takes its type for a network's.
func (k *Keeper) joinsNetworks(kind, remote string) bool {
	ip, err := netip.ParseAddr(remote)
	return err == nil && k.opts.IsPeer(pipeline.Peer{Type: vswitch.Port{Type: kind}.TunnelType(), IP: ip})
}

// planPorts returns the names of the ports that it could plan.
func (k *Keeper) planPorts(tx *vswitch.Tx) set.Set[string] {
	outputs, planned := set.Of[string](), set.Of[string]()
	for _, m := range k.mirrors {
		outputs.Add(m.Output)
	}
	for _, name := range slices.Sorted(maps.Keys(k.ports)) {
		p := k.ports[name]
		if err := k.checkRow(p); err != nil {
			k.fail(p.owner, "port "+name, err)
			continue
		}
		if remote := p.Options["remote_ip"]; k.joinsNetworks(p.Type, remote) {
			k.fail(p.owner, "port "+name, fmt.Errorf("the agent has a %s tunnel to %s, whose networks it would join; choose another address", p.Type, remote))
			tx.DeletePort(name)
			continue
		}
		if row, _ := tx.Port(name); row.OFPortRequest != p.number {
			// The switch renumbers a port in place, but after two changes in a row it can leave the wrong number on record.
			tx.DeletePort(name)
		}
		tx.EnsurePort(vswitch.PortSpec{Bridge: p.Bridge, Name: name, Type: p.Type, Options: p.Options, OFPortRequest: p.number})
		row, exists := tx.Port(name)
		if !exists {
			continue
		}
		planned.Add(name)
		tx.SetExternalIDs(row, map[string]string{owned.Key: p.owner})
		switch {
		case outputs.Has(name):
			tx.SetVLAN(row, deadAccess)
		case slices.Contains(k.opts.Shared, p.Bridge):
			tx.SetVLAN(row, deadTrunk)
		}
		switch {
		case row.OFPort < 0:
			k.fail(p.owner, "port "+name, fmt.Errorf("the switch cannot make it: %s", row.Error))
		case row.OFPort > 0 && row.OFPort != p.number:
			k.fail(p.owner, "port "+name, fmt.Errorf("its number is %d; remove the port that asks for %d too", row.OFPort, p.number))
		}
	}
	return planned
}

func (k *Keeper) planMirrors(tx *vswitch.Tx, ports set.Set[string]) {
	brInt, _ := k.opts.DB.Bridge(k.opts.Int)
	uuids := map[rowKey]string{}
	room := maxMirrors
	for _, row := range brInt.Mirrors {
		key := rowKey{row.ExternalIDs[owned.Key], row.Name}
		want, wanted := k.mirrors[key]
		switch {
		case wanted && uuids[key] == "" && k.hasOutput(want, ports):
			uuids[key] = row.UUID
			room--
		case wanted || k.synced.Has(key.owner) || k.givenUpMirrors.Has(key):
			tx.DeleteMirror(brInt.Name, row.UUID)
		default:
			room--
		}
	}
	for key, m := range k.mirrors {
		switch {
		case !k.hasOutput(m, ports):
			k.fail(m.owner, "mirror "+m.Name, fmt.Errorf("its output %s is missing", m.Output))
			continue
		case uuids[key] == "" && room <= 0:
			k.fail(m.owner, "mirror "+m.Name, fmt.Errorf("the switch takes only %d on a bridge; remove others", maxMirrors))
			continue
		case uuids[key] == "":
			room--
		}
		output, _ := tx.Port(m.Output)
		tx.PutMirror(brInt.Name, vswitch.Mirror{
			UUID: uuids[key], Name: m.Name, From: k.rowsOf(m.From), To: k.rowsOf(m.To), Output: output.UUID, MaxLen: m.MaxLen,
			ExternalIDs: map[string]string{owned.Key: m.owner},
		})
	}
}

func (k *Keeper) hasOutput(m mirror, planned set.Set[string]) bool {
	output := k.ports[m.Output]
	return planned.Has(m.Output) && output.owner == m.owner && output.Bridge == k.opts.Int
}

// rowsOf leaves out an interface that has gone, or whose name has passed to another guest.
func (k *Keeper) rowsOf(ports []extapi.Mirrored) (uuids []string) {
	for _, p := range ports {
		if row, _ := k.opts.DB.Port(p.Interface); row.Bridge == k.opts.Int && row.ExternalIDs[pipeline.PortIDKey] == p.PortID {
			uuids = append(uuids, row.UUID)
		}
	}
	return uuids
}

func (k *Keeper) planRemovals(tx *vswitch.Tx) {
	for name, owner := range k.found {
		_, wanted := k.ports[name]
		if !wanted && (k.synced.Has(owner) || k.givenUpPorts.Has(rowKey{owner, name})) {
			tx.DeletePort(name)
		}
	}
	for _, br := range k.opts.DB.Bridges() {
		if owner := br.ExternalIDs[owned.Key]; k.synced.Has(owner) && !k.isDeclared(br.Name) {
			owned.RemoveBridge(tx, k.opts.DB, br)
		}
	}
	isSynced := func(key rowKey, _ struct{}) bool { return k.synced.Has(key.owner) }
	maps.DeleteFunc(k.givenUpPorts, isSynced)
	maps.DeleteFunc(k.givenUpMirrors, isSynced)
}

func (k *Keeper) isDeclared(bridge string) bool {
	for _, names := range k.opts.Own {
		if slices.Contains(names, bridge) {
			return true
		}
	}
	return slices.Contains(k.opts.Shared, bridge)
}
