package neutron

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/base/workqueue"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// maxLocalPorts is the number of ports at which no more are kept ahead of being plugged in.
const maxLocalPorts = 8192

const portMissing = "the server has no such port; check the interface's external_ids:iface-id, or unplug it"

// pushed stands where the start of a pull is asked for, when an object came by push.
const pushed stamp = 0

// port is what the cache keeps of a port.
type port struct {
	identity
	heard stamp
	// groups and addresses are its share in remote groups.
	groups    []string
	addresses []resource.AddressPair
	// placement is nil if the port is kept only as a member of a remote group.
	*placement
}

// tombstone is what remains of a port that is not kept. It lets us refuse older news of the port.
type tombstone struct {
	revision int64
	heard    stamp
	deleted  bool
}

// followedPort is a port that is plugged in here, or is kept for when it will be again.
type followedPort struct {
	unplugged bool
	// binding is what the agent reads.
	binding source.Binding
	// absent says why there is no port, once the server has answered.
	absent string
}

// segmentHint is a segment as its network last showed it. A VLAN id can change with no push and no new
// revision of the ports on it, so a port that disagrees is pulled again.
type segmentHint struct {
	segment resource.Segment
	heard   stamp
}

// cache holds the part of the cloud that this host needs. It does no I/O and has no lock.
//
// Its methods record facts and mark what they affect. settle then works out what the agent reads and
// what must be pulled.
type cache struct {
	clock
	log      *logrus.Entry
	firewall bool
	changes  *changes
	needs    needs
	requests requests
	// resynced is when pushes were last found to be missing.
	resynced stamp

	followed map[string]*followedPort
	ports    map[string]*port
	// local holds the ports that have a placement.
	local      map[string]*port
	tombstones recent[tombstone]
	segments   recent[segmentHint]

	groups        map[string]*group
	members       map[string]*members
	addressGroups map[string]*addressGroup
	// deleted holds groups, rules and address groups.
	deleted recent[struct{}]
	related relatedCache
	// macOwners is by macKey.
	macOwners map[string]*macOwner

	dirtyPorts, dirtyGroups set.Set[string]
	// waiting holds the followed ports that are held back until a group is known.
	waiting set.Set[string]
	// tentative holds the plugged ports that are here only by an inactive binding, and tentativeSince is when they were last asked for.
	tentative      set.Set[string]
	tentativeSince time.Time
	// relink is set when a port's groups, or the groups that rules name, may have changed.
	relink bool
	// pairsChanged is set when the MAC addresses of local ports' pairs may have changed.
	pairsChanged bool
}

func newCache(firewall bool, changes *changes, retryDue wake.Bell, log *logrus.Entry) *cache {
	c := &cache{
		log: log, firewall: firewall, changes: changes,
		followed:      map[string]*followedPort{},
		ports:         map[string]*port{},
		local:         map[string]*port{},
		groups:        map[string]*group{},
		members:       map[string]*members{},
		addressGroups: map[string]*addressGroup{},
		macOwners:     map[string]*macOwner{},
		related:       newRelatedCache(),
		dirtyPorts:    set.Of[string](),
		dirtyGroups:   set.Of[string](),
		waiting:       set.Of[string](),
		tentative:     set.Of[string](),
	}
	c.needs = needs{clock: &c.clock, requests: &c.requests, open: map[needKey]*need{}, retries: workqueue.New[needKey](retryAfter, retryDue)}
	return c
}

func (c *cache) follow(id string) { c.setFollowed(id, true) }

func (c *cache) setFollowed(id string, plugged bool) {
	if c.followed[id] != nil && c.plugged(id) == plugged {
		return
	}
	if c.followed[id] == nil {
		c.followed[id] = &followedPort{}
	}
	c.followed[id].unplugged = !plugged
	c.dirtyPorts.Add(id)
	if c.local[id] == nil {
		c.needs.add(needPort, id, plugged)
	}
}

func (c *cache) plugged(id string) bool { return c.followed[id] != nil && !c.followed[id].unplugged }

func (c *cache) forget(id string) {
	if c.followed[id] == nil {
		return
	}
	// Only a followed port that is held back has groups which its port lacks.
	c.relink = c.relink || c.waiting.Has(id)
	delete(c.followed, id)
	delete(c.waiting, id)
	c.dirtyPorts.Add(id)
	if p := c.ports[id]; p != nil {
		c.store(*p)
	} else {
		c.needs.remove(needPort, id)
	}
}

// putPort takes a port from a push, or from a pull that began at the given time.
func (c *cache) putPort(d decoded[*port], began stamp) {
	if d.err != nil {
		c.setAbsent(d.ID, fmt.Sprintf("the server's description of the port cannot be read (%.200s); correct the port", d.err))
		return
	}
	if began == pushed {
		c.recheckMACOwners(d.ID, d.value)
	}
	past, known := c.tombstones.get(d.ID)
	if past.deleted {
		c.setAbsent(d.ID, portMissing)
		return
	}
	old := c.ports[d.ID]
	if old != nil {
		past = tombstone{revision: old.Revision, heard: old.heard}
		known = true
	}
	// An older revision is refused, unless we asked after hearing of the newer and have nothing better to wire.
	if known && d.Revision < past.revision && (began < past.heard || c.local[d.ID] != nil) {
		return
	}
	p := *d.value
	p.heard = c.tick()
	p.placement = new(*p.placement)
	if held := c.local[p.ID]; held != nil && p.Hints == nil {
		// This copy is in an older version, which some other agent has asked for.
		p.Hints = held.Hints
	}
	unsure := c.reconcileSegment(p.placement, c.local[p.ID], began)
	c.store(p)
	if unsure && c.local[p.ID] != nil {
		c.needs.add(needPort, p.ID, true)
	} else {
		c.needs.met(needPort, p.ID, began)
	}
}

// reconcileSegment carries the segment over from the old port where the new one's cannot be trusted.
// It reports whether only a fresh pull can tell which is right.
func (c *cache) reconcileSegment(p *placement, old *port, began stamp) (unsure bool) {
	wired := old != nil && old.unbound == ""
	if p.rebinding && wired {
		// Any change to a binding, such as the start of a migration, unbinds the port for a moment.
		p.Segment = old.Segment
		p.segmentID = old.segmentID
		p.unbound = ""
		return false
	}
	sameSegment := wired && old.segmentID == p.segmentID
	hint, hinted := c.segments.get(p.segmentID)
	switch {
	case !hinted:
		unsure = sameSegment && old.Segment != p.Segment && began < old.heard
	case began > hint.heard:
		c.segments.put(p.segmentID, segmentHint{p.Segment, hint.heard}, c.last)
	default:
		unsure = hint.segment != p.Segment
	}
	if unsure && sameSegment {
		p.Segment = old.Segment
	}
	return unsure
}

// store keeps as much of a port as is needed, which may be a tombstone only.
func (c *cache) store(p port) {
	room := len(c.local) < maxLocalPorts || c.local[p.ID] != nil
	if p.placement != nil && c.followed[p.ID] == nil && (!p.expected || !room) {
		p.placement = nil
	}
	if p.placement == nil && !slices.ContainsFunc(p.groups, func(id string) bool { return c.members[id] != nil }) {
		c.remove(p.ID, tombstone{revision: p.Revision, heard: p.heard})
		return
	}
	c.replace(p.ID, &p)
}

func (c *cache) remove(id string, t tombstone) {
	c.tombstones.put(id, t, c.last)
	c.replace(id, nil)
	if c.followed[id] == nil {
		c.needs.remove(needPort, id)
	}
}

// replace is the one place where ports change. p is nil to keep nothing.
func (c *cache) replace(id string, p *port) {
	old, wasLocal := c.ports[id], c.local[id] != nil
	// Counting up before counting down keeps an address that stays from being seen to change.
	c.countMember(p, +1)
	c.countMember(old, -1)
	delete(c.ports, id)
	delete(c.local, id)
	if p != nil {
		c.ports[id] = p
	}
	isLocal := p != nil && p.placement != nil
	if isLocal {
		c.local[id] = p
	}
	if wasLocal || isLocal {
		c.dirtyPorts.Add(id)
		c.pairsChanged = c.pairsChanged || len(old.pairMACs())+len(p.pairMACs()) > 0
		c.relink = c.relink || wasLocal != isLocal || old.unbound != p.unbound || !slices.Equal(old.groups, p.groups)
	}
}

func (c *cache) deletePort(id string) {
	c.recheckMACOwners(id, nil)
	c.remove(id, tombstone{heard: c.tick(), deleted: true})
	c.setAbsent(id, portMissing)
}

// portNotFound takes note that a pull did not return a port that it asked for.
func (c *cache) portNotFound(id string, began stamp) {
	if p := c.ports[id]; p != nil {
		if p.heard > began {
			c.needs.add(needPort, id, true)
			return
		}
		c.remove(id, tombstone{revision: p.Revision + 1, heard: c.tick()})
	}
	c.setAbsent(id, portMissing)
}

func (c *cache) setAbsent(id, reason string) {
	if fp := c.followed[id]; fp != nil {
		fp.absent = reason
		c.dirtyPorts.Add(id)
	}
}

func (c *cache) putNetwork(segments []wireSegment) {
	for _, s := range segments {
		if s.Type != resource.VLAN || s.ID == "" || len(s.ID) > maxIDSize {
			continue
		}
		now := c.tick()
		c.segments.put(s.ID, segmentHint{s.segment(), now}, now)
		for id, p := range c.local {
			if p.segmentID == s.ID && p.Segment != s.segment() {
				c.needs.add(needPort, id, true)
			}
		}
	}
}

// deleteNetwork checks on the network's ports, whose own deletions should have been pushed.
func (c *cache) deleteNetwork(network string) {
	for id, p := range c.local {
		if p.NetworkID == network {
			c.needs.add(needPort, id, false)
		}
	}
}

// resync asks for everything again. Reads go on giving what is known.
func (c *cache) resync() {
	c.resynced = c.tick()
	c.resyncRelated()
	for id := range c.groups {
		c.needs.add(needGroup, id, false)
	}
	for id := range c.addressGroups {
		c.needs.add(needAddressGroup, id, false)
	}
	for id := range c.members {
		c.needs.add(needMembers, id, false)
	}
	for id := range c.macOwners {
		c.needs.add(needMACOwner, id, false)
	}
	for id := range c.followed {
		c.needs.add(needPort, id, false)
	}
	for id := range c.local {
		c.needs.add(needPort, id, false)
	}
}

// settle brings what the agent reads up to date, and returns the local ports that have been touched.
func (c *cache) settle() set.Set[string] {
	for id := range c.dirtyGroups.Take() {
		c.publishGroup(id)
	}
	c.link()
	c.linkMACOwners()
	touched := c.dirtyPorts.Take()
	c.linkRelated(touched)
	for id := range touched {
		c.publishPort(id)
	}
	c.link()
	return touched
}

func (c *cache) publishPort(id string) {
	fp := c.followed[id]
	if fp == nil {
		return
	}
	delete(c.waiting, id)
	if p := c.local[id]; p != nil && p.tentative {
		c.tentative.Add(id)
	}
	was, now := fp.binding, source.Binding{}
	switch p := c.local[id]; {
	case p == nil && fp.absent == "":
	case p == nil:
		now = source.Binding{State: source.Unbound, Reason: fp.absent}
	case p.unbound != "":
		now = source.Binding{State: source.Unbound, Reason: p.unbound}
	case c.groupsKnown(p.groups, was.Port.SecurityGroups):
		now = source.Binding{State: source.Bound, Port: p.Port, Migrating: p.target != ""}
	default:
		c.waiting.Add(id)
		now = was
		if was.State == source.Bound {
			// The filter changes in one step when the new groups are known. The rest need not wait.
			now.Port = p.Port
			now.Port.SecurityGroups = was.Port.SecurityGroups
			now.Port.PortSecurity = was.Port.PortSecurity
		}
	}
	if now.State == source.Bound {
		var complete, known bool
		now.Related, complete = c.related.read(c.local[id], was.Related)
		now.TakenMACs, known = c.takenMACs(c.local[id])
		if (!complete || !known) && was.State != source.Bound {
			now = was
		}
	}
	if p := c.local[id]; p != nil && now.State == source.Pending {
		now.Partial = &p.Port
	}
	fp.binding = now
	if !reflect.DeepEqual(was, now) {
		c.markChanged(c.changes.ports, source.KindPort, id)
		c.relink = c.relink || was.State == source.Bound && !slices.Equal(was.Port.SecurityGroups, now.Port.SecurityGroups)
	}
}
