package metadata

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/l2agent/l2agent/extensions/ovn"
)

// directory indexes the ports of the networks that have a guest on this host. It is safe for concurrent use.
type directory struct {
	mu sync.RWMutex
	// chassis is empty while this host has no Chassis row.
	chassis   ovn.UUID
	datapaths map[ovn.UUID]*datapath
}

type datapath struct {
	// network is empty until the Datapath_Binding is known.
	network string
	ports   map[ovn.UUID]*port
	// guests and localports are subsets of ports.
	guests, localports map[ovn.UUID]*port
	owners             map[netip.Addr][]*port
}

type port struct {
	id           ovn.UUID
	row          *bindingRow
	requestCount *requestCount
}

// at returns a datapath, which it makes if need be. It is called with mu held.
func (d *directory) at(id ovn.UUID) *datapath {
	if d.datapaths[id] == nil {
		if d.datapaths == nil {
			d.datapaths = map[ovn.UUID]*datapath{}
		}
		d.datapaths[id] = &datapath{
			ports: map[ovn.UUID]*port{}, guests: map[ovn.UUID]*port{}, localports: map[ovn.UUID]*port{}, owners: map[netip.Addr][]*port{},
		}
	}
	return d.datapaths[id]
}

func (d *directory) prune(id ovn.UUID) {
	if dp := d.datapaths[id]; len(dp.ports) == 0 && dp.network == "" {
		delete(d.datapaths, id)
	}
}

func (d *directory) setChassis(chassis ovn.UUID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.chassis = chassis
	for _, dp := range d.datapaths {
		dp.guests = maps.Clone(dp.ports)
		maps.DeleteFunc(dp.guests, func(_ ovn.UUID, p *port) bool { return !p.row.isGuestOn(chassis) })
	}
}

func (d *directory) setNetwork(id ovn.UUID, network string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.at(id).network = network
	d.prune(id)
}

// setPort returns the networks whose plans may have changed, with "" for one whose id is not known.
func (d *directory) setPort(e ovn.Event[bindingRow]) (networks []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	requests := &requestCount{}
	if e.Old != nil {
		dp := d.at(e.Old.Datapath)
		if p := dp.ports[e.UUID]; p != nil {
			requests = p.requestCount
			if dp.bearsOnPlan(p) {
				networks = append(networks, dp.network)
			}
			dp.remove(p)
		}
		d.prune(e.Old.Datapath)
	}
	if e.New != nil {
		dp := d.at(e.New.Datapath)
		p := &port{id: e.UUID, row: e.New, requestCount: requests}
		dp.add(p, d.chassis)
		if dp.bearsOnPlan(p) {
			networks = append(networks, dp.network)
		}
	}
	return networks
}

func (dp *datapath) bearsOnPlan(p *port) bool {
	return dp.guests[p.id] != nil || dp.localports[p.id] != nil
}

func (dp *datapath) add(p *port, chassis ovn.UUID) {
	dp.ports[p.id] = p
	if p.row.isGuestOn(chassis) {
		dp.guests[p.id] = p
	}
	if p.row.metadataRank() > 0 {
		dp.localports[p.id] = p
	}
	for address := range p.row.addresses() {
		dp.owners[address] = append(dp.owners[address], p)
	}
}

func (dp *datapath) remove(p *port) {
	delete(dp.ports, p.id)
	delete(dp.guests, p.id)
	delete(dp.localports, p.id)
	for address := range p.row.addresses() {
		dp.owners[address] = slices.DeleteFunc(dp.owners[address], func(other *port) bool { return other == p })
		if len(dp.owners[address]) == 0 {
			delete(dp.owners, address)
		}
	}
}

// inUse lists the datapaths that have a guest on this host, and those of their networks that are known.
func (d *directory) inUse() (datapaths []ovn.UUID, networks []string) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for id, dp := range d.datapaths {
		if len(dp.guests) > 0 {
			datapaths = append(datapaths, id)
			if dp.network != "" {
				networks = append(networks, dp.network)
			}
		}
	}
	slices.Sort(datapaths)
	return datapaths, networks
}

var errTwoSwitches = errors.New("two logical switches with guests on this host have its name; run neutron-ovn-db-sync-util")

// find returns nil if the network has no guest on this host. It is called with mu held.
func (d *directory) find(network string) (found *datapath, err error) {
	for _, dp := range d.datapaths {
		if dp.network == network && len(dp.guests) > 0 {
			if found != nil {
				return nil, errTwoSwitches
			}
			found = dp
		}
	}
	return found, nil
}

// owner returns the one port of the network that has the address, if it is a guest's on this host.
func (d *directory) owner(network string, address netip.Addr) (p *port, chassis ovn.UUID, refused *refusal) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	dp, err := d.find(network)
	switch {
	case d.chassis == "":
		return nil, "", errNoChassis
	case err != nil || dp != nil && len(dp.owners[address]) > 1:
		return nil, "", errAmbiguous
	case dp == nil || len(dp.owners[address]) == 0 || dp.guests[dp.owners[address][0].id] == nil:
		return nil, "", errUnknown
	}
	return dp.owners[address][0], d.chassis, nil
}
