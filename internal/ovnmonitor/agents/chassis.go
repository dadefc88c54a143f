package agents

import (
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// setting reads other_config, or else external_ids, where OVN kept these keys before 20.06.
func setting(chassis *ovsdb.Row, key string) string {
	if value, ok := chassis.Lookup("other_config", key); ok {
		return value
	}
	return chassis.Key("external_ids", key)
}

func describe(row *ovsdb.Row) control.Chassis {
	c := control.Chassis{Name: row.Text("name"), Hostname: row.Text("hostname")}
	var physnets, zones []string
	for mapping := range strings.SplitSeq(setting(row, "ovn-bridge-mappings"), ",") {
		if physnet, _, ok := strings.Cut(mapping, ":"); ok {
			physnets = append(physnets, physnet)
		}
	}
	for option := range strings.SplitSeq(setting(row, cmsOptions), ",") {
		option = strings.TrimSpace(option)
		c.Gateway = c.Gateway || option == "enable-chassis-as-gw"
		if list, ok := strings.CutPrefix(option, "availability-zones="); ok && zones == nil {
			zones = strings.Split(list, ":")
		}
	}
	c.Physnets = sortedNames(physnets)
	c.AvailabilityZones = sortedNames(zones)
	return c
}

// sortedNames returns a sorted set, which is never nil.
func sortedNames(names []string) []string {
	kept := []string{}
	for _, name := range names {
		name = strings.TrimSpace(name)
		if name != "" {
			kept = append(kept, name)
		}
	}
	slices.Sort(kept)
	return slices.Compact(kept)
}

// Chassis lists the chassis that exist, by name.
func (c *Cache) Chassis() []control.Chassis {
	list := make([]control.Chassis, 0, len(c.chassis))
	for _, chassis := range c.chassis {
		list = append(list, *chassis)
	}
	slices.SortFunc(list, func(a, b control.Chassis) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// Place returns the name and the hostname of the Chassis row with this UUID.
func (c *Cache) Place(uuid string) (name, hostname string) {
	if chassis := c.chassis[uuid]; chassis != nil {
		return chassis.Name, chassis.Hostname
	}
	return "", ""
}

// NbCfg returns the last nb_cfg whose flows the Chassis row with this UUID has installed, or 0.
func (c *Cache) NbCfg(uuid string) int64 {
	name, _ := c.Place(uuid)
	if h := c.hosts[name]; h != nil {
		return h.private.Int("nb_cfg")
	}
	return 0
}
