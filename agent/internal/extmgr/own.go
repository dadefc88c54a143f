package extmgr

import (
	"fmt"
	"strconv"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/owned"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// SetPorts implements the API's method.
func (w *worker) SetPorts(scope cookie.Scope, ports []extapi.OwnPort) ([]flow.OFPort, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.checkScope(scope, len(ports)); err != nil {
		return nil, err
	}
	return w.m.opts.Rows.SetPorts(w.Owner.Name, scope, ports)
}

// SetMirrors implements the API's method.
func (w *worker) SetMirrors(scope cookie.Scope, mirrors []extapi.Mirror) error {
	if len(mirrors) > 0 && !w.guard.declared.Load() {
		return w.guard.withRemedy(fmt.Errorf("mirror %q: %w", mirrors[0].Name, bridge.ErrBypassesFilters))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.checkScope(scope, len(mirrors)); err != nil {
		return err
	}
	return w.m.opts.Rows.SetMirrors(w.Owner.Name, scope, mirrors)
}

// checkScope refuses rows that nothing would take back. It is called with mu held.
func (w *worker) checkScope(scope cookie.Scope, rows int) error {
	if rows > 0 && scope.Kind == cookie.Port && !w.isWired(scope.ID) {
		return fmt.Errorf("port %s: %w", scope.ID, bridge.ErrPortGone)
	}
	return nil
}

// holdings lists what the extension has on the switch, besides flows and tables.
func (w *worker) holdings() []owned.Row {
	rows := w.m.opts.Rows.Rows(w.Owner.Name)
	for _, vlan := range w.allocation.VLANs {
		rows = append(rows, owned.Row{Kind: "vlan", Name: strconv.Itoa(int(vlan))})
	}
	if first := int(w.allocation.FirstZone); first != 0 {
		rows = append(rows, owned.Row{Kind: "zones", Name: fmt.Sprintf("%d-%d", first, first+pipeline.ZonesPerExtension-1)})
	}
	return rows
}

// Reserved is what extensions have of the numbers that networks use too.
type Reserved struct {
	VLANs []flow.VLAN
	// FirstZones holds the first of each extension's zones, and NewZones those of them that another may have used.
	FirstZones, NewZones []uint16
}

// Reserve gives each member its VLANs and zones, as Allot does its tables, and adds the records to be written.
// It passes over the VLANs that ports are using.
func Reserve(members []Member, recorded map[string]string, inUse func(vlan int) bool, records map[string]string) (r Reserved, err error) {
	vlanName := func(m Member, i int) string { return m.Extension.Name() + "/" + strconv.Itoa(i) }
	var vlanNames, zoneNames []string
	for _, m := range members {
		for i := range m.Needs.VLANs {
			vlanNames = append(vlanNames, vlanName(m, i))
		}
		if m.Needs.Zones {
			zoneNames = append(zoneNames, m.Extension.Name())
		}
	}
	vlans, err := pipeline.ExtensionVLANs.Without(inUse).Allocate(recorded, vlanNames, records)
	if err != nil {
		return r, err
	}
	zones, err := pipeline.ExtensionZones.Allocate(recorded, zoneNames, records)
	if err != nil {
		return r, err
	}
	for n, m := range members {
		allocation := &members[n].allocation
		for i := range m.Needs.VLANs {
			allocation.VLANs = append(allocation.VLANs, flow.VLAN(vlans[vlanName(m, i)]))
		}
		r.VLANs = append(r.VLANs, allocation.VLANs...)
		first, has := zones[m.Extension.Name()]
		if !has {
			continue
		}
		allocation.FirstZone = uint16(first)
		r.FirstZones = append(r.FirstZones, allocation.FirstZone)
		if pipeline.ExtensionZones.Name(recorded, first) != m.Extension.Name() {
			r.NewZones = append(r.NewZones, allocation.FirstZone)
		}
	}
	return r, nil
}
