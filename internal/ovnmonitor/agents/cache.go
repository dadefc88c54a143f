// Package agents is the agent cache: the chassis of the Southbound database, and the agents on them, kept and
// judged by the rules of Neutron's OVN driver. A Cache is not safe for concurrent use.
package agents

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

const (
	tableGlobal  = "SB_Global"
	tableChassis = "Chassis"
	tablePrivate = "Chassis_Private"

	cmsOptions = "ovn-cms-options"
	// noHost is Neutron's wording.
	noHost = `("Chassis" register deleted)`
)

// Event is one of the five ways in which the cache changes.
type Event string

// The events.
const (
	Write      Event = "write"
	Down       Event = "down"
	Delete     Event = "delete"
	TypeChange Event = "type_change"
	Heartbeat  Event = "metadata_heartbeat"
)

// Events lists them.
var Events = []Event{Write, Down, Delete, TypeChange, Heartbeat}

// kind is a program, and the keys of Chassis_Private's external_ids that belong to it.
type kind struct{ name, binary, id, counter, description string }

var (
	controller = &kind{name: "OVN Controller agent", binary: "ovn-controller", description: "neutron:description"}
	helpers    = []*kind{
		{"OVN Metadata agent", "neutron-ovn-metadata-agent", "neutron:ovn-metadata-id", "neutron:ovn-metadata-sb-cfg", "neutron:description-metadata"},
		{"OVN Neutron agent", "neutron-ovn-agent", "neutron:ovn-neutron-agent-id", "neutron:ovn-neutron-agent-sb-cfg", "neutron:description-neutron-agent"},
	}
)

const gatewayName = "OVN Controller Gateway agent"

// key keeps a helper that claims a controller's id from taking its place.
type key struct {
	kind *kind
	id   string
}

// host is what the agents of one chassis name share. It outlives the rows, as they do.
type host struct {
	private *ovsdb.Row
	// chassis is the last that private referred to, or nil.
	chassis *control.Chassis
	agents  map[key]*agent
}

type agent struct {
	counter int64
	// seen is the controller's timestamp as of the agent's last event. Read afresh, it would keep a dead
	// metadata agent alive for as long as its controller answers.
	seen time.Time
	down bool
}

// Cache holds the chassis and their agents.
type Cache struct {
	observe func(e Event, agentID string)
	chassis map[string]*control.Chassis // by UUID
	hosts   map[string]*host            // by name
}

// New returns an empty cache, and has the Southbound client watch what it needs. observe hears of each event.
func New(sb *ovsdb.Client, observe func(e Event, agentID string)) *Cache {
	sb.Watch(tableGlobal, ovsdb.Where{}, "external_ids")
	sb.Watch(tableChassis, ovsdb.Where{}, "name", "hostname", "other_config", "external_ids")
	sb.Watch(tablePrivate, ovsdb.Where{}, "name", "chassis", "nb_cfg", "nb_cfg_timestamp", "external_ids")
	return &Cache{observe: observe, chassis: map[string]*control.Chassis{}, hosts: map[string]*host{}}
}

// Apply takes the changes of one update.
func (c *Cache) Apply(changes []ovsdb.Change) {
	each := func(table string, apply func(ovsdb.Change)) {
		for _, change := range changes {
			if change.Table == table {
				apply(change)
			}
		}
	}
	each(tableChassis, c.chassisChanged)
	each(tablePrivate, c.privateChanged)
	each(tableGlobal, c.globalChanged)
}

func (c *Cache) chassisChanged(change ovsdb.Change) {
	uuid := change.Row().UUID
	switch {
	case change.New == nil:
		delete(c.chassis, uuid)
	case change.Old == nil:
		c.chassis[uuid] = new(describe(change.New))
	default:
		*c.chassis[uuid] = describe(change.New)
		if setting(change.Old, cmsOptions) != setting(change.New, cmsOptions) {
			c.observe(TypeChange, change.New.Text("name"))
		}
	}
}

func (c *Cache) privateChanged(change ovsdb.Change) {
	old, row := change.Old, change.New
	if old != nil && (row == nil || change.Changed("name")) {
		c.flagDown(c.hosts[old.Text("name")])
		old = nil
	}
	if row == nil {
		return
	}
	name := row.Text("name")
	h := c.hosts[name]
	if h == nil {
		h = &host{agents: map[key]*agent{}}
		c.hosts[name] = h
	}
	h.private = row
	h.chassis = cmp.Or(c.chassis[row.Text("chassis")], h.chassis)

	created := old == nil
	attached := !row.Empty("chassis")
	if fresh := created || attached && change.Changed("chassis"); fresh || attached && change.Changed("nb_cfg") {
		a := h.refresh(key{controller, name}, row.Int("nb_cfg"))
		a.down = a.down && !fresh
		c.observe(Write, name)
	}
	for _, k := range helpers {
		id := row.Key("external_ids", k.id)
		counter := row.Key("external_ids", k.counter)
		if id != "" && (created || attached && counter != old.Key("external_ids", k.counter)) {
			n, _ := strconv.ParseInt(counter, 10, 64) // What is no number has answered nothing.
			h.refresh(key{k, id}, n).down = false
			c.observe(Heartbeat, id)
		}
	}
	if !attached {
		c.flagDown(h)
	}
}

func (h *host) refresh(k key, counter int64) *agent {
	a := h.agents[k]
	if a == nil {
		a = &agent{}
		h.agents[k] = a
	}
	a.counter = counter
	a.seen = time.Time{}
	// JSON has no years beyond 9999.
	if ms := h.private.Int("nb_cfg_timestamp"); ms > 0 && ms < 1<<47 {
		a.seen = time.UnixMilli(ms).UTC()
	}
	return a
}

func (c *Cache) flagDown(h *host) {
	if h == nil {
		return
	}
	for k, a := range h.agents {
		if !a.down {
			a.down = true
			c.observe(Down, k.id)
		}
	}
}

// globalChanged looks for the key that neutron-server sets for a moment when an agent is deleted.
func (c *Cache) globalChanged(change ovsdb.Change) {
	id := change.New.Key("external_ids", "delete_agent")
	if change.Old == nil || id == "" || id == change.Old.Key("external_ids", "delete_agent") {
		return
	}
	for name, h := range c.hosts {
		for k := range h.agents {
			if k.id == id {
				delete(h.agents, k)
				c.observe(Delete, id)
			}
		}
		if len(h.agents) == 0 {
			delete(c.hosts, name)
		}
	}
}

// List returns the agents by host. One that is more than one behind nbCfg is alive if it was seen after since.
func (c *Cache) List(nbCfg int64, since time.Time) []control.NetworkAgent {
	alive := func(a *agent) bool { return a != nil && !a.down && (a.counter >= nbCfg-1 || a.seen.After(since)) }
	var list []control.NetworkAgent
	for name, h := range c.hosts {
		chassis := cmp.Or(h.chassis, &control.Chassis{Hostname: noHost})
		for k, a := range h.agents {
			entry := control.NetworkAgent{
				ID: k.id, Type: k.kind.name, Host: chassis.Hostname, AvailabilityZone: strings.Join(chassis.AvailabilityZones, ", "),
				Alive: alive(a) && alive(h.agents[key{controller, name}]), AdminStateUp: true, Binary: k.kind.binary,
				Description: h.private.Key("external_ids", k.kind.description), Heartbeat: a.seen, Chassis: name, NbCfg: a.counter, Left: a.down,
			}
			if k.kind == controller && chassis.Gateway {
				entry.Type = gatewayName
			}
			list = append(list, entry)
		}
	}
	slices.SortFunc(list, func(a, b control.NetworkAgent) int {
		return cmp.Or(strings.Compare(a.Host, b.Host), strings.Compare(a.Type, b.Type), strings.Compare(a.ID, b.ID))
	})
	return list
}
