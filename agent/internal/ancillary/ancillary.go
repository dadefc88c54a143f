// Package ancillary follows the bridges that others manage but whose ports Neutron wants to hear of, such as an
// external bridge. Their ports are reported up and down, and get neither a tag nor a flow.
//
// A Bridges belongs to the loop's goroutine.
package ancillary

import (
	"maps"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/inspect"
	"github.com/l2agent/l2agent/agent/internal/topology"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// Options holds what a Bridges works with.
type Options struct {
	DB      *vswitch.Switch
	Source  source.Source
	Managed []*topology.Bridge
	// OnBrInt reports whether a port is on br-int, in which case the loop speaks for it.
	OnBrInt func(portID string) bool
	State   *inspect.State
	Log     *logrus.Entry
}

// Bridges is the ancillary bridges, and their ports.
type Bridges struct {
	opts  Options
	names set.Set[string]
	// ports holds the interfaces that are up, by name.
	ports map[string]plugged
}

// plugged names the row too: a port that is plugged in again within one scan has gone down and come up.
type plugged struct{ id, row string }

// New returns a Bridges that knows of none.
func New(opts Options) *Bridges { return &Bridges{opts: opts, ports: map[string]plugged{}} }

// Len counts the ports that are up.
func (b *Bridges) Len() int { return len(b.ports) }

// Has reports whether a port is up on an ancillary bridge. Such a bridge has few.
func (b *Bridges) Has(id string) bool {
	for _, p := range b.ports {
		if p.id == id {
			return true
		}
	}
	return false
}

// Find goes by Neutron's sign: external_ids:bridge-id is the bridge's own name.
func (b *Bridges) Find() {
	found := set.Of[string]()
	for _, row := range b.opts.DB.Bridges() {
		managed := slices.ContainsFunc(b.opts.Managed, func(br *topology.Bridge) bool { return br.Name() == row.Name })
		if !managed && row.ExternalIDs["bridge-id"] == row.Name {
			found.Add(row.Name)
		}
	}
	if maps.Equal(found, b.names) {
		return
	}
	affected := maps.Clone(found)
	maps.Copy(affected, b.names)
	b.names = found
	b.opts.State.SetAncillaryBridges(set.Sorted(found))
	b.opts.Log.WithField("bridges", set.Sorted(found)).Info("ancillary bridges")
	for name := range affected {
		for _, row := range b.opts.DB.Ports(name) {
			b.Scan(row.Name, row)
		}
	}
}

// Scan takes note of any row that has changed.
func (b *Bridges) Scan(name string, row vswitch.Port) {
	var now plugged
	if id := row.ExternalIDs[pipeline.PortIDKey]; id != "" && b.names.Has(row.Bridge) && row.OFPort > 0 {
		now = plugged{id, row.UUID}
	}
	old := b.ports[name]
	if old == now {
		return
	}
	delete(b.ports, name)
	if old.id != "" && !b.opts.OnBrInt(old.id) && !b.Has(old.id) {
		b.opts.Source.Report(source.PortStatus{ID: old.id, Ancillary: true})
		b.opts.State.RemovePort(old.id)
	}
	if now.id != "" {
		b.ports[name] = now
		b.opts.Source.Report(source.PortStatus{ID: now.id, Up: true, Ancillary: true})
		b.opts.State.SetPort(control.Port{
			ID: now.id, Interface: name, OFPort: row.OFPort, State: control.PortActive, Reason: "on ancillary bridge " + row.Bridge,
		})
	}
}
