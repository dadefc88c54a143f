package neutron

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// fdbEntry is one l2population entry. With the zero MAC it asks for broadcasts to be flooded to the endpoint.
type fdbEntry source.FDBEntry

func (e fdbEntry) floods() bool { return e.MAC == resource.MAC{} }

// remotePort is a port on another host, known by its MAC.
type remotePort struct {
	endpoint netip.Addr
	// ips says when each address was last heard of.
	ips map[netip.Addr]stamp
}

// table is what other hosts have on one tunnel network. Its methods report whether a read would differ.
type table struct {
	network string
	kind    resource.NetworkType

	flood       map[netip.Addr]stamp
	remotePorts map[resource.MAC]*remotePort
	// owners keeps an address from being answered for with two MACs.
	owners map[netip.Addr]resource.MAC
	// wasActive holds the remote ports that are known to have been ACTIVE since they were last removed.
	wasActive set.Set[resource.MAC]
	complete  bool
	// view is nil when it must be made again.
	view *source.Remotes

	// ports holds the local ports on the network, and plugged those of them that are plugged in.
	ports, plugged set.Set[string]
	// expires is when a table without ports is given up.
	expires time.Time

	// wanted is when a refresh was last found to be needed.
	wanted     stamp
	refreshing bool
	// refreshed is when the last refresh began, until the entries that it did not bring have been swept.
	refreshed stamp
	sweep     retry
	// unobtainableSince is the time from which no port here has been able to bring the table.
	unobtainableSince time.Time
}

func newTable(network string) *table {
	return &table{
		network:     network,
		flood:       map[netip.Addr]stamp{},
		remotePorts: map[resource.MAC]*remotePort{},
		owners:      map[netip.Addr]resource.MAC{},
		wasActive:   set.Of[resource.MAC](),
		ports:       set.Of[string](),
		plugged:     set.Of[string](),
	}
}

func (t *table) add(e fdbEntry, now stamp) (changed bool) {
	if e.floods() {
		_, known := t.flood[e.Endpoint]
		t.flood[e.Endpoint] = now
		return !known
	}
	if owner, owned := t.owners[e.IP]; owned && owner != e.MAC {
		t.remove(fdbEntry{MAC: owner, IP: e.IP, Endpoint: t.remotePorts[owner].endpoint})
	}
	s := t.remotePorts[e.MAC]
	if s == nil {
		s = &remotePort{ips: map[netip.Addr]stamp{}}
		t.remotePorts[e.MAC] = s
	}
	changed = s.endpoint != e.Endpoint || s.ips[e.IP] == 0
	s.endpoint = e.Endpoint
	s.ips[e.IP] = now
	if e.IP.IsValid() {
		t.owners[e.IP] = e.MAC
	}
	return changed
}

// noteActive may come ahead of the remote port itself.
func (t *table) noteActive(mac resource.MAC) {
	const maxAhead = 4096
	if len(t.wasActive) < len(t.remotePorts)+maxAhead {
		t.wasActive.Add(mac)
	}
}

// remove ignores an entry of a host that the port has already left.
func (t *table) remove(e fdbEntry) (changed bool) {
	if e.floods() {
		_, known := t.flood[e.Endpoint]
		delete(t.flood, e.Endpoint)
		return known
	}
	s := t.remotePorts[e.MAC]
	if s == nil || s.endpoint != e.Endpoint || s.ips[e.IP] == 0 {
		return false
	}
	delete(t.owners, e.IP)
	delete(s.ips, e.IP)
	if len(s.ips) == 0 {
		delete(t.remotePorts, e.MAC)
	}
	return true
}

// claim removes what other hosts were thought to have of a port that is on this one.
func (t *table) claim(e fdbEntry) (changed bool) {
	if owner, owned := t.owners[e.IP]; owned {
		changed = t.remove(fdbEntry{MAC: owner, IP: e.IP, Endpoint: t.remotePorts[owner].endpoint})
	}
	s := t.remotePorts[e.MAC]
	if s == nil {
		return changed
	}
	for ip := range s.ips {
		delete(t.owners, ip)
	}
	delete(t.remotePorts, e.MAC)
	return true
}

// heardBefore lists the remote ports that have not been heard of since the given time.
func (t *table) heardBefore(limit stamp) (entries []fdbEntry) {
	for mac, s := range t.remotePorts {
		for ip, heard := range s.ips {
			if heard < limit {
				entries = append(entries, fdbEntry{MAC: mac, IP: ip, Endpoint: s.endpoint})
			}
		}
	}
	return entries
}

func (t *table) all() []fdbEntry { return t.heardBefore(^stamp(0)) }

// dropUnconfirmed removes what has not been heard since the given time, but for the remote ports that are
// alive and the flooding to their hosts.
func (t *table) dropUnconfirmed(limit stamp, alive func(fdbEntry) bool) (changed bool) {
	for _, e := range t.heardBefore(limit) {
		if !alive(e) {
			changed = t.remove(e) || changed
		}
	}
	maps.DeleteFunc(t.wasActive, func(mac resource.MAC, _ struct{}) bool { return t.remotePorts[mac] == nil })
	inUse := set.Of[netip.Addr]()
	for _, s := range t.remotePorts {
		inUse.Add(s.endpoint)
	}
	for endpoint, heard := range t.flood {
		if heard < limit && !inUse.Has(endpoint) {
			changed = t.remove(fdbEntry{Endpoint: endpoint}) || changed
		}
	}
	return changed
}

func (t *table) dropEndpoint(endpoint netip.Addr) (changed bool) {
	for _, e := range append(t.all(), fdbEntry{Endpoint: endpoint}) {
		if e.Endpoint == endpoint {
			changed = t.remove(e) || changed
		}
	}
	return changed
}

func (t *table) read() source.Remotes {
	if t.view == nil {
		t.view = &source.Remotes{Flood: slices.SortedFunc(maps.Keys(t.flood), netip.Addr.Compare), Complete: t.complete}
		for _, e := range t.all() {
			t.view.FDB = append(t.view.FDB, source.FDBEntry(e))
		}
		slices.SortFunc(t.view.FDB, source.CompareEntries)
	}
	return *t.view
}
